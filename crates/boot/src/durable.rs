//! Writes that leave either the old content or the new when the power fails.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The unit that disks write whole or not at all.
pub(crate) const SECTOR: usize = 512;

/// Turns `old`, which lies at `offset`, into `new`, and touches only the span that differs.
///
/// The file keeps its size and its blocks, so this works on a full file system.
pub(crate) fn overwrite(file: &File, offset: u64, old: &[u8], new: &[u8]) -> io::Result<()> {
    let differs = || old.chunks(SECTOR).zip(new.chunks(SECTOR)).map(|(old, new)| old != new);
    let (Some(first), Some(last)) = (differs().position(|d| d), differs().rposition(|d| d)) else {
        return Ok(());
    };
    let span = first * SECTOR..new.len().min((last + 1) * SECTOR);
    file.write_all_at(&new[span.clone()], offset + span.start as u64)?;
    file.sync_all()
}

/// Replaces the file at `path` by way of a new one beside it.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let fresh = path.with_added_extension("new");
    let write = || {
        let mut file = File::create(&fresh)?;
        if let Ok(old) = fs::metadata(path) {
            // FAT has no modes to keep.
            file.set_permissions(old.permissions()).ok();
        }
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&fresh, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&fresh)))?;
    File::open(path.parent().unwrap_or(Path::new("/")))?.sync_all()
}

/// Creates a directory and those above it, unless it exists.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    if !path.exists() {
        fs::create_dir_all(path)?;
        rustix::fs::syncfs(File::open(path)?)?;
    }
    Ok(())
}
