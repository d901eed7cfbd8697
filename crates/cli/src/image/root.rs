//! Reading files from the root file system in an image, without mounting it.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use ext4_view::Ext4;
use tempfile::TempDir;

use super::squashfs;

/// All of an os-release, and more than the header of a program.
const MAX_BYTES: u64 = 64 << 10;

pub(super) enum Root {
    Ext4(Ext4),
    SquashFs(File),
    /// A temporary copy of all its files.
    Extracted(TempDir),
}

impl Root {
    pub(super) fn ext4(image: File) -> Result<Self> {
        // Reading the root directory tells a file system that we cannot read from an empty one.
        let files =
            Ext4::load(Box::new(image)).and_then(|files| files.metadata("/").map(|_| files));
        files.map(Self::Ext4).map_err(|error| anyhow!("ext4: {error}"))
    }

    /// The erofs-utils of Debian 12 and Ubuntu 24.04 can extract a whole image, but not one file.
    pub(super) fn erofs(image: File) -> Result<Self> {
        let directory = TempDir::new()?;
        let mut fsck = Command::new("fsck.erofs");
        fsck.arg(format!("--extract={}", directory.path().join("root").display()));
        let root = Self::Extracted(directory);
        let output = fsck.arg("/dev/stdin").stdin(image).output();
        let output =
            output.context("reading EROFS needs fsck.erofs; install erofs-utils 1.5 or later")?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "fsck.erofs cannot extract it: {}", said.trim());
        Ok(root)
    }

    /// The first bytes of a file. They are none if there is no such file.
    pub(super) fn head_of(&self, path: &str) -> Result<Vec<u8>> {
        match self {
            Self::Ext4(files) => Ok(files.open(path).map(head).unwrap_or_default()),
            Self::Extracted(directory) => {
                let path = resolve(&directory.path().join("root"), Path::new(path));
                let file =
                    path.filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
                Ok(file.map(head).unwrap_or_default())
            }
            Self::SquashFs(image) => squashfs::read(image, path, |file| head(file)),
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        if let Self::Extracted(directory) = self {
            let _ = make_removable(directory.path());
        }
    }
}

/// An image may have read-only directories, whose files only root could delete.
fn make_removable(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            make_removable(&entry.path())?;
        }
    }
    Ok(())
}

/// Follows links as if `root` were `/`, so that an absolute one does not lead to this machine's
/// own os-release.
fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    let (mut done, mut rest) = (PathBuf::new(), path.to_owned());
    // Links may form a loop.
    for _ in 0..256 {
        let mut parts = rest.components();
        let mut next = PathBuf::new();
        match parts.next() {
            None => return Some(root.join(done)),
            Some(Component::RootDir) => done.clear(),
            Some(Component::ParentDir) => _ = done.pop(),
            Some(Component::Normal(name)) => match root.join(&done).join(name).read_link() {
                Ok(target) => next = target,
                Err(_) => done.push(name),
            },
            Some(_) => {}
        }
        rest = next.join(parts.as_path());
    }
    None
}

fn head(file: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes).unwrap_or_default()
}
