//! The demo's cluster. It lives in a process of its own, so that it can outlast the demo.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use osupgrade_testbed::{Bed, Image, NAMESPACE, Published, Setup, catalog, json, status, tools};

pub(super) const OLD: &str = "v1.0.0";
pub(super) const GOOD: &str = "v1.1.0";
pub(super) const BAD: &str = "v1.2.0";
/// The Node condition that a node has while it runs [`BAD`].
pub(super) const PROBLEM: &str = "KernelDeadlock";
const IMAGE_SIZE: u64 = 16 << 20;

/// A handle on that process. The cluster ends when the handle does, however it does.
pub(super) struct Cluster {
    host: Option<Child>,
    answers: Lines<BufReader<ChildStdout>>,
    pub(super) kubeconfig: PathBuf,
}

impl Cluster {
    pub(super) fn start(binaries: &Path) -> Result<Self> {
        let mut host = Command::new(std::env::current_exe()?)
            .arg("demo-cluster")
            .env(tools::BINARIES_VARIABLE, binaries)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let mut answers = BufReader::new(host.stdout.take().context("stdout is piped")?).lines();
        let Some(kubeconfig) = answers.next().transpose()? else {
            let cause = host.wait_with_output()?.stderr;
            bail!("the cluster did not start:\n{}", String::from_utf8_lossy(&cause));
        };
        Ok(Self { host: Some(host), answers, kubeconfig: kubeconfig.into() })
    }

    /// How many bytes of [`GOOD`] the image server has been asked for.
    pub(super) fn bytes_served(&mut self) -> Result<usize> {
        let input = self.host.as_mut().and_then(|host| host.stdin.as_mut());
        writeln!(input.context("the cluster is running")?)?;
        Ok(self.answers.next().context("the cluster has ended")??.parse()?)
    }

    /// Leaves the cluster running, and returns the id of the process to kill to end it.
    pub(super) fn detach(mut self) -> Result<u32> {
        let mut host = self.host.take().context("the cluster is running")?;
        writeln!(host.stdin.take().context("stdin is piped")?, "keep")?;
        Ok(host.id())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its standard input, which tells it to end.
        self.host.take().map(Child::wait_with_output);
    }
}

/// Prints the kubeconfig's path, then runs until standard input ends. An empty line there asks how
/// many bytes were served, and any other line means to run for ever.
#[tokio::main]
pub(crate) async fn serve() -> Result<()> {
    let (ask, mut questions) = tokio::sync::mpsc::unbounded_channel();
    let abandoned = tokio::task::spawn_blocking(move || {
        let mut lines = std::io::stdin().lines().map_while(Result::ok);
        lines.all(|line| line.is_empty() && ask.send(()).is_ok())
    });
    let host = async {
        let (bed, good) = build().await?;
        println!("{}", bed.cluster().kubeconfig().display());
        let answer = async {
            while questions.recv().await.is_some() {
                let requests = bed.images().requests(&good);
                println!("{}", requests.iter().map(|r| good.bytes.len() - r.offset).sum::<usize>());
            }
        };
        tokio::join!(answer, detect_problems(&bed));
        anyhow::Ok(())
    };
    tokio::select! {
        Ok(true) = abandoned => Ok(()),
        Err(error) = host => {
            eprintln!("{error:#}");
            // Returning would wait for the thread that reads standard input.
            std::process::exit(1)
        }
    }
}

/// Plays node-problem-detector, for ever.
async fn detect_problems(bed: &Bed) {
    let mut reported = HashMap::new();
    loop {
        for node in bed.list::<Node>().await {
            let (name, system) =
                (node.name_any(), status(&node)["nodeInfo"]["osImage"].to_string());
            let verdict = if system.contains(BAD) { "True" } else { "False" };
            if reported.insert(name.clone(), verdict) != Some(verdict) {
                let patch =
                    json!({"status": {"conditions": [{"type": PROBLEM, "status": verdict}]}});
                let patch = format!("--patch={patch}");
                bed.kubectl(&["patch", "node", &name, "--subresource=status", &patch])
                    .await
                    .success();
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn build() -> Result<(Bed, Published)> {
    let bed = Bed::try_private(Setup::Simulated).await?;
    let image = |version| Image::new(version).size(IMAGE_SIZE);
    for number in 1..=5 {
        let machine = bed.machine(&format!("node-{number}")).image(image(OLD));
        let machine = if number == 1 { machine.label("canary", "true") } else { machine };
        // Slow enough to watch.
        let machine = machine.config(json!({"download": {"maxBytesPerSecond": 3 << 20}}));
        machine.slot_size(IMAGE_SIZE).start().await.set_downtime(Duration::from_secs(2));
    }
    bed.deployment("web", 5).await;
    bed.disruption_budget("web", "web", 3).await;

    let [good, bad] = [GOOD, BAD].map(|version| bed.images().publish(&image(version)));
    bed.apply(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "images", "namespace": NAMESPACE},
        "data": {"catalog.yaml": catalog([good.entry(), bad.entry()])},
    }))
    .await;
    bed.controller().start().await.wait_until_ready().await;
    Ok((bed, good))
}
