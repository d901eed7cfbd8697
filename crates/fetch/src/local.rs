//! `file://`: images on the node itself, for sites with no network.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use osupgrade_catalog::InvalidUrl;
use url::Url;

use crate::{Cause, SettingsError};

const CHUNK: usize = 256 << 10;

pub(crate) fn check_directories(directories: &[PathBuf]) -> Result<(), SettingsError> {
    match directories.iter().find(|directory| !directory.is_absolute()) {
        Some(path) => Err(SettingsError::Path {
            key: "localDirectories",
            path: path.clone(),
            problem: "expected an absolute path on the host".to_owned(),
        }),
        None => Ok(()),
    }
}

pub(crate) struct LocalFile {
    file: Arc<File>,
    pub length: u64,
}

impl LocalFile {
    pub(crate) fn open(url: &Url, root: &Path, allowed: &[PathBuf]) -> Result<Self, Cause> {
        let path = url.to_file_path().map_err(|()| InvalidUrl::File)?;
        let (directory, rest) = allowed
            .iter()
            .filter_map(|directory| Some((directory, path.strip_prefix(directory).ok()?)))
            .min_by_key(|(_, rest)| rest.as_os_str().len())
            .ok_or_else(|| {
                Cause::Refused(format!("it is not under download.localDirectories {allowed:?}"))
            })?;
        let file = open_beneath(root, directory, rest).map_err(|error| match error.kind() {
            io::ErrorKind::CrossesDevices => Cause::Refused(format!(
                "it leads out of {}; only relative links that stay inside are followed",
                directory.display()
            )),
            io::ErrorKind::Unsupported => Cause::Refused("file:// needs Linux 5.6".to_owned()),
            _ => Cause::Io(error),
        })?;
        match file.metadata()? {
            about if about.is_file() => Ok(Self { file: Arc::new(file), length: about.len() }),
            _ => Err(Cause::Refused("it is not a regular file".to_owned())),
        }
    }

    pub(crate) async fn chunk(&self, offset: u64) -> Result<Option<Bytes>, Cause> {
        let file = self.file.clone();
        let read = move || -> io::Result<_> {
            let mut chunk = vec![0; CHUNK];
            let length = file.read_at(&mut chunk, offset)?;
            chunk.truncate(length);
            forget_before(&file, offset);
            Ok((length > 0).then(|| chunk.into()))
        };
        Ok(tokio::task::spawn_blocking(read).await.map_err(io::Error::other)??)
    }
}

/// The kernel resolves the links: those of `directory` as the host would, and those of `rest`
/// only while they stay inside it.
#[cfg(target_os = "linux")]
fn open_beneath(root: &Path, directory: &Path, rest: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

    let lookup = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    // Without NONBLOCK, opening a FIFO would hang.
    let read = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let root = open(root, lookup, Mode::empty())?;
    let directory = openat2(root, directory, lookup, Mode::empty(), ResolveFlags::IN_ROOT)?;
    Ok(openat2(directory, rest, read, Mode::empty(), ResolveFlags::BENEATH)?.into())
}

/// Keeps an image from pushing the workloads' files out of the page cache.
#[cfg(target_os = "linux")]
fn forget_before(file: &File, offset: u64) {
    if let Some(length) = std::num::NonZeroU64::new(offset) {
        let _ = rustix::fs::fadvise(file, 0, Some(length), rustix::fs::Advice::DontNeed);
    }
}

// The kubectl plugin builds on other systems too, and reads no `file://` URL.
#[cfg(not(target_os = "linux"))]
fn open_beneath(_: &Path, _: &Path, _: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn forget_before(_: &File, _: u64) {}
