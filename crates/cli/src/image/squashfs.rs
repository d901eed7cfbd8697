//! Reads one file of a SquashFS with `unsquashfs`, which knows every compression that builds use.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub(super) const RAUC_MANIFEST: &str = "/manifest.raucm";
/// The exit status of `unsquashfs` when it can read the file system, but not that path as a file.
const NO_SUCH_FILE: i32 = 2;
/// How many bytes of its messages an error quotes.
const MAX_MESSAGES: u64 = 1024;

/// Hands the file's content to `read`. The content is empty if there is no such file.
pub(super) fn read<T>(
    image: &File,
    path: &str,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T> {
    // A pipe that nothing reads yet would fill up, and stop `unsquashfs` in the middle of the content.
    let mut messages = tempfile::tempfile()?;
    // The decoded copy of an image has no name, so it is handed over as a descriptor.
    let mut unsquashfs = Command::new("unsquashfs")
        .args(["-no-wildcards", "-cat", "/dev/stdin", path])
        .stdin(image.try_clone()?)
        .stdout(Stdio::piped())
        .stderr(messages.try_clone()?)
        .spawn()
        .context("reading SquashFS needs unsquashfs; install squashfs-tools 4.5 or later")?;
    let mut content = unsquashfs.stdout.take().context("unsquashfs has no output")?;
    let result = read(&mut content);
    // If `read` has left some of the content, the closed pipe makes `unsquashfs` fail.
    let has_more = content.read(&mut [0])? > 0;
    drop(content);
    let status = unsquashfs.wait()?;
    let mut stderr = Vec::new();
    messages.rewind()?;
    messages.take(MAX_MESSAGES).read_to_end(&mut stderr)?;
    ensure!(
        has_more || matches!(status.code(), Some(0 | NO_SUCH_FILE)),
        "unsquashfs cannot read it. Either the file is damaged, or that build of squashfs-tools does not \
         suit it: {}",
        String::from_utf8_lossy(&stderr).trim().replace('\n', "; ")
    );
    Ok(result)
}
