//! What a release ships, used away from the checkout.

use std::path::Path;
use std::process::Command;

use osupgrade_testbed::process::{blocking, scratch};
use osupgrade_testbed::tools::{self, repository};
use osupgrade_testbed::{Bed, Output, Setup, dist, json};

async fn carries_out_an_upgrade(bed: Bed, binaries: &Path) {
    let bed = bed.with_binaries(binaries);
    let [node] = bed.machines().await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.version(), "v2.0.0");

    let mut plugin = bed.command(&binaries.join("kubectl-osupgrade"));
    plugin.current_dir(binaries).args(["status", "fleet"]);
    assert!(Output::of(plugin, "").await.success().contains("Completed"));
}

#[tokio::test]
#[ignore = "needs a release build; cargo xtask test --all runs it"]
async fn the_archive_and_install_yaml_carry_out_an_upgrade() {
    let release = dist::shared().await;
    let mut verify = Command::new("sha256sum");
    verify.current_dir(release.checksums().with_file_name("")).args(["--check", "SHA256SUMS"]);
    let verified = tools::run(&mut verify).unwrap();
    assert_eq!(verified.lines().count(), release.files().unwrap().len() - 1, "{verified}");

    let unpacked = scratch();
    let mut tar = Command::new("tar");
    tools::run(tar.current_dir(unpacked.path()).arg("-xzf").arg(release.binaries("amd64")))
        .unwrap();
    for (_, program) in dist::PROGRAMS {
        let libraries = tools::run(Command::new("ldd").arg(unpacked.path().join(program))).unwrap();
        assert_eq!(libraries.trim(), "statically linked");
    }

    let bed = Bed::private(Setup::Empty).await;
    bed.kubectl(&["apply", "-f", release.install_yaml().to_str().unwrap()]).await.success();
    bed.kubectl(&["wait", "--for=condition=Established", "crds", "--all"]).await.success();
    carries_out_an_upgrade(bed, unpacked.path()).await;
}

/// This builds the last commit, not the working tree.
#[tokio::test]
#[ignore = "compiles everything again; cargo xtask test --all runs it"]
async fn cargo_install_from_git_carries_out_an_upgrade() {
    let root = scratch();
    let mut install = tools::cargo();
    install.current_dir(root.path()).args(["install", "--locked", "--debug", "--root=."]);
    install.arg("--git").arg(format!("file://{}", repository().display()));
    install.arg("--target-dir=target").args(dist::PROGRAMS.map(|(package, _)| package));
    blocking(move || tools::run(&mut install)).await.unwrap();

    carries_out_an_upgrade(Bed::new().await, &root.path().join("bin")).await;
}

#[test]
fn the_workflows_pass_actionlint() {
    let mut actionlint = tools::ACTIONLINT.command("actionlint").unwrap();
    let workflows = std::fs::read_dir(repository().join(".github/workflows")).unwrap();
    tools::run(actionlint.args(workflows.map(|file| file.unwrap().path()))).unwrap();
}
