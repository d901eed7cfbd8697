//! `cargo xtask test`: builds once, then runs the lints and the test binaries side by side.

mod binaries;
mod runner;
mod tiers;

use std::path::Path;

use anyhow::{Result, ensure};
use osupgrade_testbed::tools::{self, cargo};

use crate::{cargo_deny, crds, debug_binaries, release_binaries};
use runner::{Runner, Step};
use tiers::{Batch, Tier};

/// Runs the steps in `only`. If that is empty, runs the quick tier, and with `all` the slow one too.
pub(crate) fn run(all: bool, only: &[String]) -> Result<()> {
    let runner = Runner::start()?;
    let is_chosen = |name: &str, tier| match only {
        [] => all || tier == Tier::Quick,
        only => only.iter().any(|chosen| chosen == name),
    };

    let [rustfmt, crds, deny, clippy, doctests] = lints();
    let mut names = Vec::from([&rustfmt, &crds, &deny, &clippy, &doctests].map(Step::name));
    let chosen_lints = |steps: Vec<Step>| {
        Vec::from_iter(steps.into_iter().filter(|step| is_chosen(&step.name(), Tier::Quick)))
    };

    // Downloads wait for the network, so they overlap the build.
    let mut preparation = chosen_lints(vec![rustfmt, crds, deny]);
    preparation.push(Step::function("tools", install_common_tools));
    let test_binaries = std::thread::scope(|scope| {
        scope.spawn(|| runner.run(preparation, 1));
        runner.time("build", binaries::build)
    });
    let Some(test_binaries) = test_binaries else { return runner.finish() };

    let mut batches = tiers::divide(&test_binaries)?;
    names.extend(batches.iter().map(|batch| batch.name.clone()));
    for name in only {
        ensure!(names.contains(name), "there is no step {name}; there are {}", names.join(", "));
    }
    batches.retain(|batch| is_chosen(&batch.name, batch.tier));
    if !rustix::process::geteuid().is_root() {
        for test in batches.iter_mut().flat_map(Batch::remove_root_tests) {
            println!("NOT RUN, as it needs root: {test}");
        }
        batches.retain(|batch| !batch.tests.is_empty());
    }
    let (quick, slow): (Vec<_>, Vec<_>) = batches.into_iter().partition(|b| b.tier == Tier::Quick);

    // End-to-end tests often wait, so more steps run than there are cores. Memory sets the limit.
    let at_once = (std::thread::available_parallelism()?.get() + 1).min(4);
    let debug = debug_binaries()?;
    let mut steps = chosen_lints(vec![clippy]);
    steps.extend(quick.iter().map(|batch| test_step(batch, &debug)));
    steps.extend(chosen_lints(vec![doctests]));
    runner.run(steps, at_once);

    if !slow.is_empty() {
        if only.is_empty() {
            runner.summarize("the quick tier");
        }
        // The slow tests run what a release ships, which is also far faster under emulation.
        if let Some(release) = runner.time("release build", release_binaries) {
            let (alone, others): (Vec<_>, _) =
                slow.iter().partition(|b| b.name == tiers::RUNS_ALONE);
            for batches in [alone, others] {
                runner.run(batches.into_iter().map(|b| test_step(b, &release)).collect(), at_once);
            }
        }
    }
    runner.finish()
}

fn lints() -> [Step; 5] {
    let cargo_step = |name, args: &str| {
        let mut command = cargo();
        command.args(args.split(' '));
        Step::command(name, command)
    };
    [
        cargo_step("rustfmt", "fmt --all --check"),
        Step::function("crds", || crds::run(true)),
        Step::function("cargo-deny", || cargo_deny(&["bans", "licenses", "sources"])),
        cargo_step("clippy", "clippy --locked --workspace --all-targets -- -D warnings"),
        cargo_step("doctests", "test --locked --workspace --doc --no-fail-fast"),
    ]
}

/// Installs the tools that nearly every end-to-end test needs. A test installs any other by itself.
fn install_common_tools() -> Result<()> {
    let common = [
        (tools::ETCD, "etcd"),
        (tools::KUBERNETES, "kube-apiserver"),
        (tools::KUBECTL, "kubectl"),
        (tools::HELM, "helm"),
    ];
    common.into_iter().try_for_each(|(tool, program)| tool.path(program).map(drop))
}

fn test_step(batch: &Batch, product_binaries: &Path) -> Step {
    let mut command = batch.binary.command();
    command.args(["--include-ignored", "--exact"]).args(&batch.tests);
    command.env(tools::BINARIES_VARIABLE, product_binaries);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", batch.threads().to_string());
    }
    if batch.tier == Tier::Slow {
        // The log then shows how far a long test has come.
        command.arg("--no-capture");
    }
    Step::command(&batch.name, command)
}
