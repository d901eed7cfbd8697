//! Editing a catalog's file: whole or not at all, and one command at a time.

use std::fs::{File, Metadata, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::Builder;

use crate::files;
use crate::interrupts::uninterrupted;

/// Replaces the file's text by what `edit` makes of it, and returns the rest of `edit`'s result.
/// A file that does not exist reads as `blank`, and is an error without one.
pub(super) fn update<T>(
    path: &Path,
    blank: Option<&str>,
    edit: impl FnOnce(&str) -> Result<(String, T)>,
) -> Result<T> {
    files::refuse_url(path)?;
    let update = || -> Result<T> {
        // Through a symbolic link, it is the target that changes.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let parent = path.parent().context("it is not a file")?;
        let directory = File::open(parent)?;
        // A pipeline may add the images of several architectures at once.
        directory.lock()?;
        let about = path.metadata().ok();
        let old = match blank.filter(|_| about.is_none()) {
            Some(blank) => blank.to_owned(),
            None => String::from_utf8(files::read(&path)?).context("save it as UTF-8 first")?,
        };
        let (new, result) = edit(&old)?;
        if new != old {
            uninterrupted(|| replace(&path, parent, about, &new))?;
            directory.sync_all()?;
        }
        Ok(result)
    };
    update().with_context(|| path.display().to_string())
}

fn replace(path: &Path, parent: &Path, old: Option<Metadata>, text: &str) -> Result<()> {
    // A web server must be able to read a new catalog, as far as the umask allows.
    let mut draft =
        Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(parent)?;
    if let Some(old) = old {
        // With another owner or group, the web server might no longer be allowed to read it.
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))
            .context("cannot keep its owner and group; run this as its owner, or as root")?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
