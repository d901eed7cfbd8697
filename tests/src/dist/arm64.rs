//! The release's programs for arm64, built on a machine that has no cross toolchain of its own.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;

use crate::tools::{self, Debian, Tool, repository};

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// What our dependencies use of Rust 1.95, and 1.94 still calls unstable.
const FEATURES: &str = "ptr_as_ref_unchecked,if_let_guard,cfg_select,atomic_try_update";
/// The latest for which conda-forge has a standard library for arm64. A published release is built
/// with the workspace's own version of Rust instead.
const RUST: Tool = Tool::new(&[
    (
        "rust-1.94.0-h53717f1_1.conda",
        "be1a6c99d1b9b03d6154a1de8580c8368753c8cd857f90f92298447bc206cff3",
    ),
    (
        "noarch/rust-std-x86_64-unknown-linux-gnu-1.94.0-h2c6d0dc_1.conda",
        "d8a988a8d49c4f3c769ef9871e500512c3a8103003e632b683a35031da5d7e36",
    ),
    (
        "noarch/rust-std-aarch64-unknown-linux-gnu-1.94.0-hbe8e118_0.conda",
        "b3b9f6624c01d34377742a44db9b8a2edbb849ea8285dd50361f76d6ef979203",
    ),
]);

/// Their directory. They are built once for all the tests of a process.
pub fn binaries() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build().expect("the arm64 release builds"));
    &BUILT
}

fn build() -> Result<PathBuf> {
    let cross =
        Debian::unpack_with_dependencies(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let (gcc, sysroot) = (cross.path("usr/bin/aarch64-linux-gnu-gcc"), cross.path(""));
    let sysroot = format!("--sysroot={}", sysroot.display());
    let mut cargo = tools::cargo();
    cargo.args(["build", "--ignore-rust-version"]).env("RUSTC_BOOTSTRAP", "1");
    cargo.envs(cross.libraries());
    // In the usual directory, the two compilers would each rebuild the other's build scripts.
    cargo.env("CARGO_TARGET_DIR", repository().join("target/arm64"));
    cargo
        .env("RUSTC", RUST.path("rustc")?)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc);
    cargo.env("TARGET_CC", &gcc).env("TARGET_CFLAGS", &sysroot);
    cargo.env("TARGET_AR", cross.path("usr/bin/aarch64-linux-gnu-ar"));
    super::build_static(
        cargo,
        TARGET,
        &format!("-C link-arg={sysroot} -Z crate-attr=feature({FEATURES})"),
    )
}
