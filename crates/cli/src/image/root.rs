//! Reading files from the root file system in an image, without mounting it.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};
use ext4_view::Ext4;

/// All of an os-release, and more than the header of a program.
const MAX_BYTES: u64 = 64 << 10;

pub(super) enum Root {
    Ext4(Ext4),
    SquashFs(File),
}

impl Root {
    pub(super) fn ext4(image: File) -> Result<Self> {
        // Reading the root directory tells a file system that we cannot read from an empty one.
        let files =
            Ext4::load(Box::new(image)).and_then(|files| files.metadata("/").map(|_| files));
        files.map(Self::Ext4).map_err(|error| anyhow!("ext4: {error}"))
    }

    /// The first bytes of a file. They are none if there is no such file.
    pub(super) fn head_of(&self, path: &str) -> Result<Vec<u8>> {
        match self {
            Self::Ext4(files) => Ok(files.open(path).map(head).unwrap_or_default()),
            Self::SquashFs(image) => {
                // The decoded copy of an image has no name, so it is handed over as a descriptor.
                let mut unsquashfs = Command::new("unsquashfs")
                    .args(["-cat", "/dev/stdin", path])
                    .stdin(image.try_clone()?)
                    .stdout(Stdio::piped())
                    .stderr(Stdio::null())
                    .spawn()
                    .context(
                        "reading SquashFS needs unsquashfs; install squashfs-tools 4.5 or later",
                    )?;
                let bytes = unsquashfs.stdout.take().map(head).unwrap_or_default();
                unsquashfs.wait()?;
                Ok(bytes)
            }
        }
    }
}

fn head(file: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes).unwrap_or_default()
}
