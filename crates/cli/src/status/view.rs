//! The status as a page of text.

use anstyle::Style;
use jiff::Timestamp;
use kube::ResourceExt;
use osupgrade_api::{
    GroupStatus, OSUpgrade, OSUpgradeStatus, RollbackStatus, UpgradePhase, condition,
};

use super::nodes::{Category, NodeRow};
use crate::edit::is_observed;
use crate::output::{BAD, BOLD, BUSY, GOOD, HELD, count};
use crate::table::{Cell, Page};

const BAR: u64 = 10;
/// How many nodes are listed without `--all`.
const MAX_ROWS: usize = 20;

pub(super) fn page(upgrade: &OSUpgrade, rows: &[NodeRow], all: bool) -> Page {
    let status = upgrade.status.clone().unwrap_or_default();
    let mut page = headline(upgrade);
    notes(&mut page, &status);
    page.table(["GROUP", "PROGRESS", "DONE", "MESSAGE"], status.groups.iter().map(group));

    // A node that runs a later version has a row, and is among the skipped ones too.
    let is_listed_below = |row: &NodeRow| all && status.skipped.iter().any(|s| s.node == row.node);
    let mut shown: Vec<_> = rows.iter().filter(|row| !is_listed_below(row)).collect();
    let total = shown.len();
    if !all && shown.len() > MAX_ROWS {
        shown.sort_by_key(|row| row.category);
        shown.truncate(MAX_ROWS);
    }
    let hidden = total - shown.len();
    page.table(["NODE", "VERSION", "STATE", "PROGRESS", "MESSAGE"], shown.into_iter().map(node));
    if hidden > 0 {
        page.text(format!("and {}; --all lists them", count(hidden, "more node")));
    }
    skipped(&mut page, &status, all);
    page
}

/// The selected nodes that are left alone. The status names only the first of them.
fn skipped(page: &mut Page, status: &OSUpgradeStatus, all: bool) {
    let total = status.nodes.skipped;
    let listed = if all { status.skipped.as_slice() } else { &[] };
    let rows = listed.iter().map(|skipped| [&skipped.node, &skipped.message].map(Cell::plain));
    page.table(["SKIPPED", "REASON"], rows);
    match total.saturating_sub(listed.len()) {
        0 => {}
        more if all => page.text(format!("and {}", count(more, "more skipped node"))),
        _ => page.text(format!("{} skipped; --all says which and why", count(total, "node"))),
    }
}

/// One line: the target, the phase and its reason.
pub(super) fn headline(upgrade: &OSUpgrade) -> Page {
    let mut page = Page::default();
    let name = Cell::new(upgrade.name_any(), BOLD);
    let status = upgrade.status.as_ref().filter(|_| is_observed(upgrade));
    let Some((status, phase)) = status.and_then(|status| Some((status, status.phase?))) else {
        page.line([name, Cell::plain(": waiting for the controller to see the latest change")]);
        return page;
    };
    let style = match phase {
        UpgradePhase::Completed => GOOD,
        UpgradePhase::Progressing => BUSY,
        UpgradePhase::Halted => BAD,
        _ => HELD,
    };
    let target = match status.version.desired.as_str() {
        "" => String::new(),
        version => format!(" to {version}, {} done", status.summary),
    };
    let why = Cell::plain(format!(": {}", status.message));
    page.line([name, Cell::plain(format!("{target}. ")), Cell::new(phase, style), why]);
    page
}

/// Adds a rollback, the age of a stale catalog, the upgrade path, failing conditions that the headline
/// leaves out, and available updates.
fn notes(page: &mut Page, status: &OSUpgradeStatus) {
    if let Some(RollbackStatus { from, to, reason, message, since, .. }) = &status.rollback {
        let to = if to.is_empty() { "what each node ran before" } else { to };
        let since = since.as_ref().map(|time| format!(", since {}", time.0)).unwrap_or_default();
        let text = format!("from {from} to {to}{since}, for {reason} on {message}");
        page.line([Cell::new("Rollback: ", BAD), Cell::plain(text)]);
    }
    if let Some(copy) = &status.stale_catalog {
        let minutes = Timestamp::now().duration_since(copy.read_time.0).as_mins().max(0);
        let age = format!("the catalog is {}h{}m old", minutes / 60, minutes % 60);
        page.line([Cell::new("Offline: ", HELD), Cell::plain(age)]);
    }
    if status.version.path.len() > 1 {
        page.text(format!("Path: {}", status.version.path.join(" -> ")));
    }
    for kind in [condition::RELEASE_ACCEPTED, condition::UPGRADEABLE, condition::AVAILABLE] {
        if let Some(found) = condition::find(&status.conditions, kind)
            && found.status == "False"
            && !status.message.contains(&found.message)
        {
            page.line([Cell::new(format!("Not {kind}: "), HELD), Cell::plain(&found.message)]);
        }
    }
    if !status.version.available_updates.is_empty() {
        page.text(format!("Updates: {}", status.version.available_updates.join(", ")));
    }
    for update in &status.version.conditional_updates {
        for risk in &update.risks {
            let about = format!("{} {}", risk.message, risk.url);
            page.text(format!("Risk {} in {}: {}", risk.name, update.version, about.trim()));
        }
    }
}

fn group(group: &GroupStatus) -> [Cell; 4] {
    let nodes = group.nodes;
    let style = match nodes.failed + nodes.timed_out {
        1.. => BAD,
        0 if nodes.done == nodes.configured => GOOD,
        0 => BUSY,
    };
    let progressing = condition::find(&group.conditions, condition::PROGRESSING);
    [
        Cell::plain(&group.name),
        Cell::new(bar(nodes.done as u64, nodes.configured as u64), style),
        Cell::plain(format!("{}/{}", nodes.done, nodes.configured)),
        progressing.map(|found| Cell::plain(&found.message)).unwrap_or_default(),
    ]
}

fn node(row: &NodeRow) -> [Cell; 5] {
    let meter = match (row.category, row.bytes) {
        (Category::Working, Some((done, Some(total @ 1..)))) => {
            format!("{} {}%", bar(done, total), share(done, total, 100))
        }
        (Category::Working, Some((done, _))) => format!("{} MiB", done >> 20),
        (Category::Staged | Category::Disrupted | Category::Done, _) => bar(1, 1),
        (Category::Working | Category::Pending, _) => bar(0, 1),
        (Category::Failed | Category::Skipped, _) => String::new(),
    };
    [
        Cell::plain(&row.node),
        Cell::plain(&row.current),
        state(row),
        Cell::new(meter, style(row.category)),
        Cell::plain(&row.message),
    ]
}

pub(super) fn state(row: &NodeRow) -> Cell {
    Cell::new(&row.state, style(row.category))
}

fn style(category: Category) -> Style {
    match category {
        Category::Failed => BAD,
        Category::Disrupted => HELD,
        Category::Working | Category::Staged => BUSY,
        Category::Done => GOOD,
        Category::Pending | Category::Skipped => Style::new(),
    }
}

fn bar(done: u64, total: u64) -> String {
    let full = share(done, total, BAR);
    "█".repeat(full as usize) + &"░".repeat((BAR - full) as usize)
}

fn share(done: u64, total: u64, of: u64) -> u64 {
    done.saturating_mul(of).checked_div(total).unwrap_or(0).min(of)
}

#[cfg(test)]
mod tests {
    use osupgrade_api::OSUpgradeProgress;

    use super::*;

    const UPGRADE: &str = "
metadata: {name: fleet, generation: 1}
spec: {catalog: {}}
status:
  observedGeneration: 1
  phase: Progressing
  summary: 1/4
  message: draining b
  version: {desired: v3, path: [v2, v3]}
  groups: [{name: canary, nodes: {configured: 4, done: 1}}]
  disrupted: [{node: b, step: Draining, message: budget web allows no eviction}]
  failures: [{node: d, reason: NoImage, message: none for riscv64}]";

    fn progress(node: &str, status: &str) -> OSUpgradeProgress {
        let text = format!(
            "{{metadata: {{}}, spec: {{nodeName: {node}, sourceRef: {{}}}}, \
             status: {{observedGeneration: 1, currentVersion: v1, {status}}}}}"
        );
        serde_saphyr::from_str(&text).unwrap()
    }

    fn render(progresses: &[OSUpgradeProgress]) -> String {
        let upgrade = serde_saphyr::from_str(UPGRADE).unwrap();
        let page = page(&upgrade, &crate::status::nodes::rows(&upgrade, progresses), false);
        anstream::adapter::strip_str(&page.to_string()).to_string()
    }

    #[test]
    fn each_node_shows_its_progress_and_what_it_waits_for() {
        let progresses = [
            progress("c", "phase: writing, bytesDone: 45, bytesTotal: 100"),
            progress("b", "phase: staged"),
            progress("a", "phase: completed"),
        ];
        let expected = "\
fleet to v3, 1/4 done. Progressing: draining b
Path: v2 -> v3

GROUP    PROGRESS     DONE   MESSAGE
canary   ██░░░░░░░░   1/4

NODE   VERSION   STATE      PROGRESS         MESSAGE
a      v1        Done       ██████████
b      v1        Draining   ██████████       budget web allows no eviction
c      v1        Writing    ████░░░░░░ 45%
d                NoImage                     none for riscv64";
        assert_eq!(render(&progresses), expected);
    }

    #[test]
    fn a_large_fleet_shows_the_nodes_that_need_attention() {
        let done: Vec<_> =
            (0..100).map(|i| progress(&format!("a{i}"), "phase: completed")).collect();
        let text = render(&done);
        assert!(text.contains("NoImage") && text.ends_with("and 81 more nodes; --all lists them"));
    }
}
