//! Reads one file of a SquashFS with `unsquashfs`, which knows every compression that builds use.

use std::fs::File;
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

pub(super) const RAUC_MANIFEST: &str = "/manifest.raucm";

/// Hands the file's content to `read`. The content is empty if there is no such file.
pub(super) fn read<T>(image: &File, path: &str, read: impl FnOnce(ChildStdout) -> T) -> Result<T> {
    // The decoded copy of an image has no name, so it is handed over as a descriptor.
    let mut unsquashfs = Command::new("unsquashfs")
        .args(["-no-wildcards", "-cat", "/dev/stdin", path])
        .stdin(image.try_clone()?)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("reading SquashFS needs unsquashfs; install squashfs-tools 4.5 or later")?;
    let result = unsquashfs.stdout.take().map(read).context("unsquashfs has no output");
    unsquashfs.wait()?;
    result
}
