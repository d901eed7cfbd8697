//! Debian's QEMU, bootloaders, kernel and disk tools.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};

use crate::tools::{self, Debian};

const DIRECTORIES: [&str; 3] = ["usr/bin", "usr/sbin", "sbin"];

/// What writes and reads disks and bootloaders' variables.
static DISK_TOOLS: LazyLock<Debian> = LazyLock::new(|| {
    Debian::unpack_with_dependencies(&[
        "grub-common",
        "dosfstools",
        "e2fsprogs",
        "fdisk",
        "mtools",
        "u-boot-tools",
        "libubootenv-tool",
        "cryptsetup-bin",
        "mmdebstrap",
        "strace",
    ])
    .expect("Debian's disk tools install")
});

pub(super) static QEMU: LazyLock<Debian> = LazyLock::new(|| {
    let packages =
        ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios", "socat"];
    Debian::unpack_with_dependencies(&packages).expect("Debian's QEMU installs")
});

pub(super) static QEMU_ARM64: LazyLock<Debian> = LazyLock::new(|| {
    let packages = ["qemu-system-arm", "qemu-system-common", "qemu-system-data", "socat"];
    Debian::unpack_with_dependencies(&packages).expect("Debian's QEMU installs")
});

/// What runs inside the guest.
pub(super) static GUEST: LazyLock<Debian> = LazyLock::new(|| {
    let more = ["busybox-static", "grub-pc-bin", "grub-efi-amd64-bin", "u-boot-qemu", "ovmf"];
    with_kernel("amd64", &more, Debian::unpack).expect("the guest's packages install")
});

pub(super) static GUEST_ARM64: LazyLock<Debian> = LazyLock::new(|| {
    let unpack = |packages: &[&str]| Debian::unpack_for("arm64", packages);
    with_kernel("arm64", &["busybox-static", "u-boot-qemu"], unpack)
        .expect("the guest's packages install")
});

fn with_kernel(
    architecture: &str,
    more: &[&str],
    unpack: impl Fn(&[&str]) -> Result<Debian>,
) -> Result<Debian> {
    // The kernel's package has its version in its name, which the metapackage links to.
    let latest = format!("linux-image-cloud-{architecture}");
    let kernel = fs::read_link(unpack(&[&latest])?.path("usr/share/doc").join(latest))?;
    unpack(&[more, &[kernel.to_str().context("the kernel's package has no name")?]].concat())
}

/// One of the disk tools, such as `grub-editenv` or `fw_printenv`; or a script that calls them.
pub fn tool(program: impl AsRef<Path>) -> Command {
    DISK_TOOLS.command_for(program.as_ref())
}

pub(super) fn tool_path(name: &str) -> PathBuf {
    let mut paths = DIRECTORIES.into_iter().map(|d| DISK_TOOLS.path(d).join(name));
    paths.find(|path| path.exists()).unwrap_or_else(|| panic!("{name} is not a disk tool"))
}

/// Where Debian has put `path`, which later releases keep under `/usr`.
pub(super) fn in_packages(guest: &Debian, path: &str) -> PathBuf {
    Some(guest.path(path)).filter(|path| path.exists()).unwrap_or(guest.path("usr").join(path))
}

pub(super) fn kernel_release(guest: &Debian) -> Result<String> {
    let mut releases = fs::read_dir(in_packages(guest, "lib/modules"))?;
    Ok(releases.next().context("the kernel has no modules")??.file_name().display().to_string())
}

/// Copies a program into `root/bin`, and the libraries that it loads into `root/lib` and `lib64`.
pub(super) fn copy_program(program: &Path, root: &Path) -> Result<()> {
    let copy = |file: &Path, directory: &str| {
        fs::create_dir_all(root.join(directory))?;
        fs::copy(file, root.join(directory).join(file.file_name().unwrap_or_default())).map(drop)
    };
    copy(program, "bin")?;
    let libraries = tools::run(tool("ldd").arg(program))?;
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        copy(library.as_ref(), if library.contains("/ld-linux") { "lib64" } else { "lib" })?;
    }
    Ok(())
}
