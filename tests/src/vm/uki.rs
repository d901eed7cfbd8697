//! Unified kernel images, and a disk that systemd-boot starts them from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::packages::tool;
use crate::process::scratch;
use crate::tools::{Debian, run};

/// The two releases of systemd-boot that Debian 12 and 13 have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemdVersion {
    V252,
    V257,
}

impl SystemdVersion {
    fn file(self, name: &str) -> Result<PathBuf> {
        let release = if self == Self::V252 { "bookworm" } else { "trixie" };
        let package = Debian::unpack_from(release, "systemd-boot-efi")?;
        Ok(package.path("usr/lib/systemd/boot/efi").join(name))
    }
}

/// An unsigned one with no initrd, around the real stub.
pub fn unified_kernel_image(kernel: &[u8], command_line: &str, version: &str) -> Result<Vec<u8>> {
    let (directory, os_release) = (scratch(), format!("ID=os\nIMAGE_VERSION={version}\n"));
    let mut objcopy = tool("objcopy");
    for (section, address, content) in [
        ("osrel", "0x20000", os_release.as_bytes()),
        ("cmdline", "0x30000", command_line.as_bytes()),
        ("linux", "0x2000000", kernel),
    ] {
        fs::write(directory.path().join(section), content)?;
        objcopy.arg(format!("--add-section=.{section}={section}"));
        objcopy.arg(format!("--change-section-vma=.{section}={address}"));
    }
    objcopy.arg(SystemdVersion::V252.file("linuxx64.efi.stub")?).arg("uki");
    run(objcopy.current_dir(&directory))?;
    Ok(fs::read(directory.path().join("uki"))?)
}

/// Turns `disk` in `directory` from GRUB's into systemd-boot's, with the file `kernel` there as the
/// image of slot a. It is named as an installer would name it.
pub(super) fn replace_grub(
    directory: &Path,
    loader: SystemdVersion,
    root_uuid: &str,
) -> Result<()> {
    let script = r#"mdeltree -i disk@@2M ::grub
        mmd -i disk@@2M ::EFI/Linux
        mcopy -o -i disk@@2M "$1" ::EFI/BOOT/BOOTX64.EFI
        mcopy -i disk@@2M kernel ::EFI/Linux/os_1.efi
        sfdisk --quiet --no-tell-kernel --part-uuid disk 3 "$2""#;
    let mut shell = tool("sh");
    shell.args(["-ec", script, "sh"]).arg(loader.file("systemd-bootx64.efi")?).arg(root_uuid);
    run(shell.current_dir(directory)).map(drop)
}
