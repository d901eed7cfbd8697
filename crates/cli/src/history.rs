//! `history`: the versions that were rolled out, or each node's attempts, newest first.

use std::cmp::Reverse;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use osupgrade_api::{AttemptOutcome, HistoryEntry, HistoryState, NodeAttempt, OSNode};
use serde::Serialize;

use crate::cluster::{Cluster, Which};
use crate::output::{BAD, GOOD, HELD, Output};
use crate::table::{Cell, Page};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// List each node's last attempts: those for NAME, which need not exist any more, or else all
    #[arg(long)]
    nodes: bool,
}

#[derive(Serialize)]
struct Attempt {
    node: String,
    #[serde(flatten)]
    attempt: NodeAttempt,
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    match args.nodes {
        true => of_nodes(cluster, args.which.name.as_deref(), output).await,
        false => of_upgrade(cluster, &args.which, output).await,
    }
}

async fn of_upgrade(cluster: &Cluster, which: &Which, output: Output) -> Result<()> {
    let history = cluster.upgrade(which).await?.status.unwrap_or_default().version.history;
    let mut page = Page::default();
    let urgent = if history.iter().all(|e| e.urgent_reason.is_empty()) { "" } else { "URGENT" };
    let headings = ["VERSION", "FROM", "STATE", "STARTED", "TOOK", "SET BY", urgent];
    page.table(headings, history.iter().map(entry_row));
    if history.is_empty() {
        page.text("No version has been rolled out yet.");
    }
    output.print(&history, page)
}

fn entry_row(entry: &HistoryEntry) -> [Cell; 7] {
    let ended = entry.completion_time.as_ref().filter(|_| !entry.already_at_version);
    let [started, took] = times(entry.started_time.as_ref(), ended);
    let (state, style) = match entry.state {
        _ if entry.already_at_version => ("Nodes already ran it", GOOD),
        HistoryState::Completed => ("Completed", GOOD),
        _ => ("Partial", HELD),
    };
    let state = match (entry.rolled_back.is_some(), entry.rollback) {
        (true, _) => Cell::new(format!("{state}, then rolled back"), BAD),
        (_, true) => Cell::new(format!("{state} rollback"), style),
        _ => Cell::new(state, style),
    };
    let set_by = match entry.channel.as_str() {
        "" => entry.set_by.clone(),
        channel => format!("{} (channel {channel})", entry.set_by),
    };
    [
        Cell::plain(&entry.version),
        Cell::plain(entry.from.join(", ")),
        state,
        started,
        took,
        Cell::plain(set_by.trim_start()),
        Cell::plain(&entry.urgent_reason),
    ]
}

async fn of_nodes(cluster: &Cluster, upgrade: Option<&str>, output: Output) -> Result<()> {
    let api = Api::<OSNode>::all(cluster.client.clone());
    let mut attempts = Vec::new();
    for node in cluster.call(api.list(&ListParams::default())).await? {
        let name = node.name_any();
        let history = node.status.unwrap_or_default().history.into_iter();
        let wanted = history.filter(|attempt| upgrade.is_none_or(|name| attempt.upgrade == name));
        attempts.extend(wanted.map(|attempt| Attempt { node: name.clone(), attempt }));
    }
    attempts.sort_by_key(|found| Reverse(found.attempt.completion_time.clone()));

    let mut page = Page::default();
    let headings = ["NODE", "FROM", "TO", "OUTCOME", "STARTED", "TOOK", "UPGRADE"];
    page.table(headings, attempts.iter().map(attempt_row));
    if attempts.is_empty() {
        let scope = upgrade.map(|name| format!(" for {name}")).unwrap_or_default();
        page.text(format!("No node has recorded an attempt{scope}."));
    }
    output.print(&attempts, page)
}

fn attempt_row(Attempt { node, attempt }: &Attempt) -> [Cell; 7] {
    let [started, took] = times(attempt.started_time.as_ref(), attempt.completion_time.as_ref());
    let outcome = match attempt.outcome {
        AttemptOutcome::Completed => Cell::new("Completed", GOOD),
        _ => Cell::new(format!("Failed: {}", attempt.reason), BAD),
    };
    let [node, from, to, upgrade] =
        [node, &attempt.from, &attempt.to, &attempt.upgrade].map(Cell::plain);
    [node, from, to, outcome, started, took, upgrade]
}

/// When something started, and how long it took.
fn times(started: Option<&Time>, ended: Option<&Time>) -> [Cell; 2] {
    let took = started.zip(ended).map(|(from, to)| format!("{:#}", to.0.duration_since(from.0)));
    [started.map(|time| Cell::plain(time.0)), took.map(Cell::plain)].map(Option::unwrap_or_default)
}
