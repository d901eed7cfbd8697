//! Following a rollout to its end.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use osupgrade_api::{
    OSUpgrade, OSUpgradeProgress, OSUpgradeStatus, UpgradePhase, condition, reason,
};

use super::nodes;
use super::screen::Screen;
use crate::cluster::{Cluster, progress_selector};
use crate::edit::is_observed;
use crate::output::Output;

const FRAME: Duration = Duration::from_millis(200);

#[derive(Default, clap::Args)]
pub(crate) struct Watch {
    /// List every node, skipped ones too, not only the 20 that most need attention
    #[arg(long)]
    pub(super) all: bool,
    /// Stop watching, and exit with 1, after this long, as 30m
    #[arg(long, value_name = "DURATION", requires = "watch", value_parser = duration)]
    timeout: Option<Duration>,
    /// Whether it is a success that the rollout halts with all nodes taken back.
    #[arg(skip)]
    is_of_rollback: bool,
}

impl Watch {
    pub(crate) fn of_rollback() -> Self {
        Self { is_of_rollback: true, ..Self::default() }
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().filter(|d| d.is_positive());
    parsed.map(|duration| duration.unsigned_abs()).ok_or("expected a duration, as 90s or 1h30m")
}

/// Returns once the rollout has completed, and fails if it halts.
pub(crate) async fn watch(
    cluster: &Cluster,
    upgrade: OSUpgrade,
    options: &Watch,
    output: Output,
) -> Result<()> {
    let mut screen = Screen::new(output, options.all);
    // A watch retries every error for ever, so this list is what reports a missing permission.
    cluster.progresses(&upgrade).await?;
    let limit = options.timeout.unwrap_or(Duration::MAX);
    let last = tokio::time::timeout(limit, follow(cluster, upgrade, &mut screen)).await;
    let last = last.ok().with_context(|| format!("not done after {limit:?}; it goes on"))??;
    let rows = nodes::rows(&last, &cluster.progresses(&last).await?);
    screen.finish(&last, &rows);
    let is_rolled_back = |status: &OSUpgradeStatus| {
        let stalled = condition::find(&status.conditions, condition::STALLED);
        stalled.is_some_and(|stalled| stalled.reason == reason::ROLLED_BACK)
    };
    match last.status {
        Some(status) if options.is_of_rollback && is_rolled_back(&status) => Ok(()),
        Some(status) if status.phase == Some(UpgradePhase::Halted) => {
            bail!("the rollout has halted: {}", status.message)
        }
        _ => Ok(()),
    }
}

/// Keeps trying while the API server is down, since it may run on a node that is being upgraded.
async fn follow(cluster: &Cluster, first: OSUpgrade, screen: &mut Screen) -> Result<OSUpgrade> {
    let name = first.name_any();
    let (upgrades, writer) = reflector::store();
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let parent = watcher(cluster.upgrades.clone(), config).default_backoff().reflect(writer);
    let (progresses, writer) = reflector::store::<OSUpgradeProgress>();
    let config = watcher::Config::default().labels(&progress_selector(&first));
    let nodes = watcher(Api::all(cluster.client.clone()), config).default_backoff().reflect(writer);
    let mut events =
        futures::stream::select(parent.map_ok(drop).boxed(), nodes.map_ok(drop).boxed());

    let mut frames = tokio::time::interval(FRAME);
    let (mut changed, mut watch_error) = (false, None);
    loop {
        tokio::select! {
            Some(event) = events.next() => {
                watch_error = event.err().map(describe);
                changed = true;
                continue;
            }
            _ = frames.tick(), if changed => changed = false,
        }
        frames.reset();
        let listed =
            futures::future::try_join(upgrades.wait_until_ready(), progresses.wait_until_ready());
        if listed.now_or_never().is_none() {
            continue;
        }
        let upgrade = upgrades.get(&ObjectRef::new(&name)).filter(|now| now.uid() == first.uid());
        let upgrade = upgrade.with_context(|| format!("the OSUpgrade {name} was deleted"))?;
        let all = progresses.state();
        let own =
            all.iter().map(AsRef::as_ref).filter(|progress| progress.spec.source_ref.name == name);
        screen.update(&upgrade, &nodes::rows(&upgrade, own), watch_error.as_deref())?;

        let phase = upgrade.status.as_ref().and_then(|status| status.phase);
        let ended = matches!(phase, Some(UpgradePhase::Completed | UpgradePhase::Halted));
        if ended
            && is_observed(&upgrade)
            && upgrade.metadata.generation >= first.metadata.generation
        {
            return Ok(OSUpgrade::clone(&upgrade));
        }
    }
}

fn describe(error: watcher::Error) -> String {
    format!("cannot watch, trying again: {}", anyhow::anyhow!(error).root_cause())
}
