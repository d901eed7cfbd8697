//! Development tasks, run as `cargo xtask` from the repository's root.

mod bench;
mod crds;
mod demo;
mod release;
mod test;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use osupgrade_testbed::{dist, tools};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks")]
enum Task {
    /// Upgrade five simulated nodes on a real control plane, then watch a bad image fall back
    Demo {
        /// Leave the cluster running afterwards, and print its kubeconfig's path
        #[arg(long)]
        keep: bool,
    },
    /// Run the lints, the unit tests and the end-to-end tests
    Test {
        /// Then run the slow tests too
        #[arg(long)]
        all: bool,
        /// Run only these steps, quick or slow, such as clippy, rollout or power-cuts-grub
        #[arg(conflicts_with = "all")]
        steps: Vec<String>,
    },
    /// Measure the release binaries beside their peers, and print the table
    Bench {
        /// [default: all]
        parts: Vec<bench::Part>,
    },
    /// Write the CRDs to crds/ and to the chart
    Crds {
        /// Change nothing, and fail if they are out of date
        #[arg(long)]
        check: bool,
    },
    /// Build static binaries, the plugin, images, the chart and install.yaml into dist/
    Dist(release::DistArgs),
    /// Push the images and the chart in dist/ to the registry that they were built for
    ///
    /// It logs in as REGISTRY_USERNAME with REGISTRY_PASSWORD, or else uses Docker's login.
    Publish,
    /// Check the dependencies against the RustSec advisories, which it downloads
    Audit,
    #[command(hide = true)]
    DemoCluster,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { keep } => demo::run(keep),
        Task::DemoCluster => demo::cluster::serve(),
        Task::Test { all, steps } => test::run(all, &steps),
        Task::Bench { parts } => bench::run(&parts),
        Task::Crds { check } => crds::run(check),
        Task::Audit => cargo_deny(&["advisories"]),
        Task::Dist(args) => release::build(args),
        Task::Publish => release::publish(),
    }
}

/// Runs a command with our own terminal.
fn execute(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    ensure!(status.success(), "`{} {}` failed", command.get_program().display(), args.join(" "));
    Ok(())
}

fn cargo_deny(checks: &[&str]) -> Result<()> {
    let mut deny = tools::CARGO_DENY.command("cargo-deny")?;
    execute(deny.current_dir(tools::repository()).args(["--locked", "check"]).args(checks))
}

/// The directory of the product's binaries: the one that the environment names, or a debug build.
fn debug_binaries() -> Result<PathBuf> {
    if std::env::var_os(tools::BINARIES_VARIABLE).is_none() {
        execute(tools::cargo().args(["build", "--locked", "--workspace", "--bins"]))?;
    }
    Ok(tools::binary("osupgrade-agent")?.with_file_name(""))
}

/// The directory of the product's binaries: the one that the environment names, or a release build.
fn release_binaries() -> Result<PathBuf> {
    match std::env::var_os(tools::BINARIES_VARIABLE) {
        Some(directory) => Ok(directory.into()),
        None => dist::static_binaries(&dist::native_target()),
    }
}
