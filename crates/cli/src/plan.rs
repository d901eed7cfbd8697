//! `plan`: what the controller's own planner would do. It changes nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::{Patch, PatchParams};
use osupgrade_api::OSUpgrade;
use osupgrade_catalog::Version;
use osupgrade_planner::{HookPreview, Preview};
use serde_json::Value;

use crate::cluster::{Cluster, Which};
use crate::edit::MANAGER;
use crate::files;
use crate::output::{BAD, BOLD, HELD, Output, count, warn};
use crate::table::{Cell, Page};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Plan the OSUpgrade in this file, or - for standard input, as if it were applied
    #[arg(short, long, value_name = "FILE", conflicts_with = "name")]
    filename: Option<PathBuf>,
    /// Plan for this version in place of the object's own target
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    let mut upgrade = match &args.filename {
        Some(path) => from_file(cluster, path).await.with_context(|| path.display().to_string())?,
        None => cluster.upgrade(&args.which).await?,
    };
    if let Some(version) = args.to {
        upgrade.spec.desired_version = version.into();
        upgrade.spec.channel.clear();
    }
    let preview = osupgrade_observe::preview(&cluster.client, upgrade).await;
    let preview = preview.map_err(name_the_role)?;
    output.print(&preview, page(&preview))?;
    ensure!(preview.halted.is_none(), "this rollout cannot go on as it is");
    Ok(())
}

/// The preview gives its error as text only, in which the API server says what is forbidden.
fn name_the_role(error: impl std::fmt::Display) -> anyhow::Error {
    match error.to_string() {
        text if text.contains("forbidden") => {
            anyhow!("{text}; the chart's ClusterRole osupgrade-plan has what `plan` needs")
        }
        text => anyhow!(text),
    }
}

async fn from_file(cluster: &Cluster, path: &Path) -> Result<OSUpgrade> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&files::read_text(path)?)
        .map_err(|error| anyhow!("{}", error.without_snippet()))?;
    objects.retain(|object| object["kind"] == "OSUpgrade");
    let [object] = objects.as_slice() else {
        bail!("expected one OSUpgrade, but found {}", objects.len());
    };
    let name = object["metadata"]["name"].as_str().context("metadata.name is missing")?;
    crate::selector::check_manifest("spec", &object["spec"])?;

    // The server's dry run catches a misspelt field, which would otherwise plan for all nodes.
    let params = PatchParams::apply(MANAGER).dry_run().force().validation_strict();
    let checked = async {
        match cluster.upgrades.patch(name, &params, &Patch::Apply(object)).await {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            answer => answer.map(Some),
        }
    };
    if let Some(upgrade) = cluster.call(checked).await? {
        return Ok(upgrade);
    }
    warn("you may not apply this file, so the API server has not checked it");
    Ok(serde_json::from_value(object.clone())?)
}

fn page(preview: &Preview) -> Page {
    let mut page = Page::default();
    let nodes = preview.groups.iter().flat_map(|group| &group.nodes);
    let left = nodes.filter(|node| node.state != "done").count();
    let target = if preview.target.is_empty() { "Unknown target" } else { &preview.target };
    let summary =
        format!(": {} to upgrade, {} skipped", count(left, "node"), preview.skipped.len());
    page.line([Cell::new(target, BOLD), Cell::plain(summary)]);
    if preview.path.len() > 1 {
        page.text(format!("Path: {}", preview.path.join(" -> ")));
    }
    for group in preview.groups.iter().filter(|group| !group.zones.is_empty()) {
        let zones =
            group.zones.iter().map(|zone| if zone.is_empty() { "(no label)" } else { zone });
        page.text(format!("Zones of {}: {}", group.name, Vec::from_iter(zones).join(" -> ")));
    }
    if let Some(copy) = &preview.stale_catalog {
        page.line([Cell::new("Offline: ", HELD), Cell::plain(copy)]);
    }
    if let Some(why) = &preview.halted {
        page.line([Cell::new("Halted: ", BAD), Cell::plain(why)]);
    }
    for wait in &preview.waits {
        page.line([Cell::new("Waits: ", HELD), Cell::plain(wait)]);
    }

    let rows = preview.groups.iter().flat_map(|group| {
        group.nodes.iter().map(|node| {
            [
                Cell::plain(&group.name),
                Cell::plain(group.max_unavailable),
                Cell::plain(&node.name),
                Cell::plain(node.version.as_deref().unwrap_or("unknown")),
                Cell::plain(node.state),
                Cell::new(node.blockers.join("; "), HELD),
            ]
        })
    });
    page.table(["GROUP", "AT ONCE", "NODE", "VERSION", "STATE", "DRAIN BLOCKED BY"], rows);
    let hooks = preview.hooks.iter().map(|HookPreview { when, hook }| {
        [
            Cell::plain(when),
            Cell::plain(&hook.name),
            Cell::plain(&hook.cron_job_ref),
            Cell::plain(hook.timeout),
        ]
    });
    page.table(["WHEN", "HOOK", "CRONJOB", "TIMEOUT"], hooks);
    let gates =
        preview.gates.iter().map(|gate| [&gate.name, gate.state, &gate.message].map(Cell::plain));
    page.table(["GATE", "STATE", "DETAIL"], gates);
    let skipped = preview.skipped.iter().map(|node| [&node.name, &node.reason].map(Cell::plain));
    page.table(["SKIPPED", "REASON"], skipped);
    page
}
