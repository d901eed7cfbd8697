//! Reads one file of a SquashFS with `unsquashfs`, which knows every compression that builds use.

use std::fs::File;
use std::io::Read;
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub(super) const RAUC_MANIFEST: &str = "/manifest.raucm";
/// The exit status of `unsquashfs` when it can read the file system, but not that path as a file.
const NO_SUCH_FILE: i32 = 2;

/// Hands the file's content to `read`. The content is empty if there is no such file.
pub(super) fn read<T>(
    image: &File,
    path: &str,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T> {
    // The decoded copy of an image has no name, so it is handed over as a descriptor.
    let mut unsquashfs = Command::new("unsquashfs")
        .args(["-no-wildcards", "-cat", "/dev/stdin", path])
        .stdin(image.try_clone()?)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("reading SquashFS needs unsquashfs; install squashfs-tools 4.5 or later")?;
    let mut content = unsquashfs.stdout.take().context("unsquashfs has no output")?;
    let result = read(&mut content);
    // If `read` has left some of the content, the closed pipe makes `unsquashfs` fail.
    let has_more = content.read(&mut [0])? > 0;
    drop(content);
    let output = unsquashfs.wait_with_output()?;
    ensure!(
        has_more || matches!(output.status.code(), Some(0 | NO_SUCH_FILE)),
        "unsquashfs cannot read it. Either the file is damaged, or that build of squashfs-tools does not \
         suit it: {}",
        String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ")
    );
    Ok(result)
}
