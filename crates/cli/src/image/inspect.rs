//! What an image file says of itself.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use osupgrade_catalog::{Version, decode_text, os_release_value};
use osupgrade_image::{Measured, measure};
use tempfile::NamedTempFile;

use crate::output::warn;

const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];
const MAX_OS_RELEASE: u64 = 64 << 10;

pub(crate) struct Inspected {
    pub measured: Measured,
    /// Or why it cannot be read.
    version: Result<Version>,
}

impl Inspected {
    /// The version to publish the image under: the one that was given, or else its own.
    pub(crate) fn settle_version(self, given: Option<Version>, key: &str) -> Result<Version> {
        match (given, self.version) {
            (Some(given), Ok(inside)) if given != inside => bail!(
                "the image's {key} is {inside}, not {given}; a node would boot it and fall back"
            ),
            (Some(version), Ok(_)) | (None, Ok(version)) => Ok(version),
            (Some(given), Err(why)) => {
                warn(format!("cannot check the version against the image: {why:#}"));
                Ok(given)
            }
            (None, Err(why)) => bail!("cannot read the image's version: {why:#}; give --version"),
        }
    }
}

pub(crate) fn inspect(image: &Path, version_key: &str) -> Result<Inspected> {
    let file = File::open(image).with_context(|| format!("cannot read {}", image.display()))?;
    if let Ok(text) = os_release(image) {
        let measured = measure(file, |_, _| {}).with_context(|| image.display().to_string())?;
        return Ok(Inspected { measured, version: value(&text, version_key) });
    }
    // File systems are read at random, so a compressed one needs a decoded copy. It is sparse.
    let mut copy = NamedTempFile::new();
    let zeros = [0; 64 << 10];
    let measured = measure(file, |block, offset| {
        for (part, offset) in block.chunks(zeros.len()).zip((offset..).step_by(zeros.len())) {
            if let Ok(file) = &mut copy
                && *part != zeros
                && let Err(error) =
                    file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(part))
            {
                copy = Err(error);
            }
        }
    });
    let measured = measured.with_context(|| image.display().to_string())?;
    let version = copy
        .and_then(|copy| copy.as_file().set_len(measured.size).map(|()| copy))
        .context("cannot decode it into the temporary directory")
        .and_then(|copy| os_release(copy.path()))
        .and_then(|text| value(&text, version_key));
    Ok(Inspected { measured, version })
}

fn os_release(image: &Path) -> Result<String> {
    let mut head = Vec::new();
    File::open(image)?.take(2048).read_to_end(&mut head)?;
    let found = if head.starts_with(b"hsqs") {
        from_squashfs(image)?
    } else if head.get(1080..1082) == Some(b"\x53\xef") {
        from_ext4(image)?
    } else {
        bail!("it is neither ext4 nor SquashFS");
    };
    found.map(|bytes| decode_text(&bytes)).context("it has no os-release")
}

fn from_ext4(image: &Path) -> Result<Option<Vec<u8>>> {
    let files = ext4_view::Ext4::load_from_path(image).map_err(|error| anyhow!("ext4: {error}"))?;
    let small = |path: &&str| files.metadata(*path).is_ok_and(|about| about.len() < MAX_OS_RELEASE);
    Ok(OS_RELEASE.into_iter().filter(small).find_map(|path| files.read(path).ok()))
}

fn from_squashfs(image: &Path) -> Result<Option<Vec<u8>>> {
    for path in OS_RELEASE {
        let output = Command::new("unsquashfs").arg("-cat").arg(image).arg(path).output();
        let output = output.context("reading SquashFS needs unsquashfs 4.5 or later")?;
        if output.status.success() {
            return Ok(Some(output.stdout));
        }
    }
    Ok(None)
}

fn value(os_release: &str, key: &str) -> Result<Version> {
    let value = os_release_value(os_release, key);
    Ok(value.map_err(|error| anyhow!("its os-release {error}"))?.parse()?)
}
