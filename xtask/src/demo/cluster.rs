//! The demo's cluster. It lives in a process of its own, so that it can outlast the demo.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use osupgrade_testbed::{Bed, Image, NAMESPACE, Setup, catalog, json, tools};

pub(super) const OLD: &str = "v1.0.0";
pub(super) const GOOD: &str = "v1.1.0";
pub(super) const BAD: &str = "v1.2.0";
const IMAGE_SIZE: u64 = 16 << 20;

/// A handle on that process. The cluster ends when the handle does, however it does.
pub(super) struct Cluster {
    host: Option<Child>,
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
        let stdout = BufReader::new(host.stdout.take().context("stdout is piped")?);
        let Some(kubeconfig) = stdout.lines().next().transpose()? else {
            let cause = host.wait_with_output()?.stderr;
            bail!("the cluster did not start:\n{}", String::from_utf8_lossy(&cause));
        };
        Ok(Self { host: Some(host), kubeconfig: kubeconfig.into() })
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

/// Prints the kubeconfig's path, then runs until standard input ends. A line there means for ever.
#[tokio::main]
pub(crate) async fn serve() -> Result<()> {
    let abandoned = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().is_none());
    let host = async {
        let bed = build().await?;
        println!("{}", bed.cluster().kubeconfig().display());
        std::future::pending::<Result<()>>().await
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

async fn build() -> Result<Bed> {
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

    let images = [image(GOOD), image(BAD).unbootable()].map(|i| bed.images().publish(&i).entry());
    bed.apply(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "images", "namespace": NAMESPACE},
        "data": {"catalog.yaml": catalog(images)},
    }))
    .await;
    bed.controller().start().await.wait_until_ready().await;
    Ok(bed)
}
