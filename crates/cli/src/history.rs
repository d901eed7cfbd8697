//! `history`: the versions that were rolled out, newest first.

use anyhow::Result;
use osupgrade_api::{HistoryEntry, HistoryState};

use crate::cluster::{Cluster, Which};
use crate::output::{GOOD, HELD, Output};
use crate::table::{Cell, Page};

pub(crate) async fn run(cluster: &Cluster, which: &Which, output: Output) -> Result<()> {
    let history = cluster.upgrade(which).await?.status.unwrap_or_default().version.history;
    let mut page = Page::default();
    let urgent = if history.iter().all(|e| e.urgent_reason.is_empty()) { "" } else { "URGENT" };
    page.table(["VERSION", "STATE", "STARTED", "TOOK", urgent], history.iter().map(row));
    if history.is_empty() {
        page.text("No version has been rolled out yet.");
    }
    output.print(&history, page)
}

fn row(entry: &HistoryEntry) -> [Cell; 5] {
    let (started, ended) = (entry.started_time.as_ref(), entry.completion_time.as_ref());
    let took = started.zip(ended).filter(|_| !entry.already_at_version);
    let took = took.map(|(from, to)| format!("{:#}", to.0.duration_since(from.0)));
    [
        Cell::plain(&entry.version),
        match entry.state {
            _ if entry.already_at_version => Cell::new("Nodes already ran it", GOOD),
            HistoryState::Completed => Cell::new("Completed", GOOD),
            _ => Cell::new("Partial", HELD),
        },
        started.map(|time| Cell::plain(time.0)).unwrap_or_default(),
        took.map(Cell::plain).unwrap_or_default(),
        Cell::plain(&entry.urgent_reason),
    ]
}
