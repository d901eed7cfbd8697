//! The demo, as someone who has just cloned the repository meets it.

use std::fs;
use std::path::Path;
use std::process::Command;

use osupgrade_testbed::process::{Process, blocking, scratch};
use osupgrade_testbed::{tools, wait_until};
use rustix::process::{Pid, Signal};

/// The demo, with all of its temporary files under `directory`.
fn demo(directory: &Path) -> Command {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_xtask"));
    demo.arg("demo").env("TMPDIR", directory);
    demo
}

/// The files in `directory`, and the processes that name it or work in it.
fn traces(directory: &Path) -> usize {
    let name = directory.to_string_lossy();
    let uses_it = |process: &fs::DirEntry| {
        let environment = fs::read(process.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(&*name)
            || fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(directory))
    };
    let list = |path| fs::read_dir(path).expect("a directory").flatten();
    list(directory).count() + list(Path::new("/proc")).filter(uses_it).count()
}

#[tokio::test]
async fn it_upgrades_then_rolls_back_and_keeps_the_cluster_when_asked() {
    let directory = scratch();
    let mut demo = demo(directory.path());
    let output = blocking(move || tools::run(demo.arg("--keep"))).await.unwrap();
    let word_after = |text| output.split(text).nth(1)?.split_whitespace().next();

    let mut kubectl = tools::KUBECTL.command("kubectl").unwrap();
    kubectl.env("KUBECONFIG", word_after("KUBECONFIG=").unwrap());
    let nodes = tools::run(kubectl.args(["get", "osnodes", "--cache-dir="]));
    let host = Pid::from_raw(word_after("kill ").unwrap().parse().unwrap()).unwrap();
    rustix::process::kill_process(host, Signal::TERM).unwrap();

    assert!(output.contains("5/5 done. Completed"), "{output}");
    assert!(
        output.lines().any(|line| line.starts_with("canary") && line.contains("1/1")),
        "{output}"
    );
    for words in [
        "UPGRADEABLE",
        "check kernel failed",
        "Rollback: from v1.2.0 to v1.1.0",
        "with 0 bytes",
        "node-2   v1.1.0    Skipped",
    ] {
        assert!(output.contains(words), "no {words:?} in {output}");
    }
    let nodes = nodes.unwrap();
    let versions = nodes.lines().skip(1).flat_map(|line| line.split_whitespace().nth(1));
    assert_eq!(Vec::from_iter(versions), ["v1.1.0"; 5], "{nodes}");
    wait_until("the cluster to go", async || traces(directory.path()) == 0).await;
}

#[tokio::test]
#[ignore = "runs the demo a second time; cargo xtask test --all runs it"]
async fn it_cleans_up_on_ctrl_c() {
    let (directory, logs) = (scratch(), scratch());
    let mut demo = Process::spawn(demo(directory.path()), &logs.path().join("log")).unwrap();
    wait_until("a node to start writing", async || {
        demo.ensure_running().unwrap();
        demo.logs().contains("Writing")
    })
    .await;
    assert!(traces(directory.path()) > 10);

    let foreground = Pid::from_raw(demo.id().try_into().unwrap()).unwrap();
    rustix::process::kill_process_group(foreground, Signal::INT).unwrap();

    wait_until("the cluster to go", async || traces(directory.path()) == 0).await;
}
