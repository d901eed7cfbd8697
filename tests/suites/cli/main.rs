//! `kubectl osupgrade`, as people run it.
#![cfg(test)]

mod catalog;
mod connection;
mod examples;
mod plan;
mod rollback;
mod rollout;
mod safety;
mod urgent;

use std::path::Path;
use std::process::Command;

use osupgrade_testbed::*;

/// Runs the plugin in a directory. The arguments are split at spaces.
async fn run(mut command: Command, directory: &Path, args: &str) -> Output {
    command.current_dir(directory).args(args.split(' '));
    Output::of(command, "").await
}

/// Runs `kubectl osupgrade ARGS` through real kubectl, against the bed's cluster.
async fn osupgrade(bed: &Bed, args: &str) -> Output {
    let plugin = bed.binary("kubectl-osupgrade").await;
    let mut kubectl = bed.command(&tools::KUBECTL.path("kubectl").unwrap());
    kubectl.env("PATH", plugin.parent().unwrap()).arg("osupgrade");
    run(kubectl, bed.directory(), args).await
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}
