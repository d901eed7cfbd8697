//! Every check that a change has to pass, quickest first.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use osupgrade_testbed::tools::{self, cargo};

use crate::{build_binaries, crds, execute};

/// An ignored test with this in its path runs whenever the user is root.
const NEEDS_ROOT: &str = "needs_root";
/// Such a test with this in its path too waits for `--all`.
const SLOW: &str = "needs_root_and_time";
/// End-to-end tests mostly wait, so they outnumber a small machine's cores.
const THREADS: &str = "4";

pub(crate) fn run(all: bool) -> Result<()> {
    step("rustfmt", || execute(cargo().args(["fmt", "--all", "--check"])))?;
    step("CRD drift", || crds::run(true))?;
    step("cargo-deny", || cargo_deny(&["bans", "licenses", "sources"]))?;
    let clippy = ["clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"];
    step("clippy", || execute(cargo().args(clippy)))?;
    let binaries = step("build", build_binaries)?;

    let mut ordinary = tests(&binaries, &[]);
    ordinary.args(all.then_some("--include-ignored")).args(["--skip", NEEDS_ROOT]);
    step("tests", || execute(&mut ordinary))?;

    let mut privileged = tests(&binaries, &["--tests"]);
    privileged.args(["--include-ignored", NEEDS_ROOT]);
    if !all {
        privileged.args(["--skip", SLOW]);
    }
    if rustix::process::geteuid().is_root() {
        step("tests that need root", || execute(&mut privileged))?;
    } else {
        let listed = tools::run(privileged.arg("--list"))?;
        for test in listed.lines().filter_map(|line| line.strip_suffix(": test")) {
            println!("NOT RUN, as it needs root: {test}");
        }
    }
    println!("All checks passed.");
    Ok(())
}

pub(crate) fn cargo_deny(checks: &[&str]) -> Result<()> {
    let mut deny = tools::CARGO_DENY.command("cargo-deny")?;
    execute(deny.current_dir(tools::repository()).args(["--locked", "check"]).args(checks))
}

/// `cargo test`, ready for the arguments of the test harness.
fn tests(binaries: &Path, targets: &[&str]) -> Command {
    let mut command = cargo();
    command.args(["test", "--locked", "--workspace", "--no-fail-fast"]).args(targets).arg("--");
    command.env(tools::BINARIES_VARIABLE, binaries);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", THREADS);
    }
    command
}

fn step<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    println!("==> {name}");
    let started = Instant::now();
    let outcome = work().with_context(|| format!("{name} failed"))?;
    println!("==> {name}: ok in {} s", started.elapsed().as_secs());
    Ok(outcome)
}
