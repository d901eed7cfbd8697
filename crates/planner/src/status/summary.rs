//! The phase, and the one line that says why.

use osupgrade_api::{Disruption, UpgradePhase};

use super::overview::Overview;
use crate::rollout::{Blocker, NodeState, listing};

pub(super) struct Summary {
    pub(super) phase: UpgradePhase,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Summary {
    /// The main thing that is going on, and after it what an admin must not miss meanwhile.
    pub(super) fn of(overview: &Overview<'_>) -> Self {
        let (mut summary, upgrade) = (Self::main(overview), overview.rollout.upgrade);
        let tie = overview.tie.as_ref().filter(|tie| tie.reason() != summary.reason);
        let held_soak = overview.held_soak.map(Blocker::to_string);
        let missing_image = overview.rollout.missing_image.as_ref().map(Blocker::to_string);
        let notices = [
            tie.map(Blocker::to_string),
            held_soak.filter(|held| !summary.message.contains(held)),
            missing_image.filter(|missing| !summary.message.contains(missing)),
            overview.recall.as_ref().map(|recall| recall.message.clone()),
            overview.changed_entry.clone(),
            lapsed_urgency(overview),
            upgrade.stale_catalog.as_ref().map(ToString::to_string),
            (upgrade.catalog_copy_error.as_ref())
                .map(|error| format!("the copy for maxStale would not outlast a restart: {error}")),
        ];
        for notice in notices.into_iter().flatten() {
            summary.message += &format!("; {notice}");
        }
        summary
    }

    fn main(overview: &Overview<'_>) -> Self {
        use UpgradePhase::{Completed, Halted, Paused, Pending, Waiting};
        let blocker = overview.blocker;
        let counts = &overview.counts;
        let has_started = counts.pending < counts.configured;
        match (blocker, overview.sync_error) {
            _ if overview.rollout.upgrade.deleting => Self::deleting(overview),
            _ if overview.is_complete => {
                let nodes = match counts.done {
                    1 => "1 node runs".into(),
                    done => format!("{done} nodes run"),
                };
                Self::new(Completed, "Completed", format!("{nodes} {}", overview.target()))
            }
            (Some(blocker @ Blocker::Paused), _) => Self::waiting(Paused, blocker),
            (Some(blocker), _) if blocker.halts() => Self::waiting(Halted, blocker),
            (_, Some(error)) => Self::new(Waiting, "SyncFailed", error),
            _ if counts.configured == 0 => Self::new(Pending, "NoNodes", no_nodes(overview)),
            _ => Self::in_progress(overview, blocker).unwrap_or_else(|| match blocker {
                Some(
                    blocker @ (Blocker::NodeNotStaged { .. } | Blocker::CatalogUnavailable(_)),
                ) if !has_started => Self::waiting(Pending, blocker),
                Some(blocker) => match &overview.rollout.missing_image {
                    // A planned wait raises no alert, so it must not hide that a node has no image.
                    Some(missing) if blocker.is_planned() => {
                        Self::new(Waiting, missing.reason(), format!("{missing}; {blocker}"))
                    }
                    _ => Self::waiting(Waiting, blocker),
                },
                None if has_started => Self::progressing("choosing the next node".into()),
                None => Self::new(Pending, "Checking", "checking the nodes"),
            }),
        }
    }

    fn deleting(overview: &Overview<'_>) -> Self {
        let deleting = Self::waiting(UpgradePhase::Progressing, &Blocker::Deleting);
        let work = Self::in_progress(overview, None).map(|work| work.message);
        match overview.sync_error.cloned().or(work) {
            Some(more) => Self { message: format!("{}; {more}", deleting.message), ..deleting },
            None => deleting,
        }
    }

    /// What is going on, if any node is out of service or staging.
    fn in_progress(overview: &Overview<'_>, blocker: Option<&Blocker>) -> Option<Self> {
        let line = |disruption: &Disruption| {
            let Disruption { node, step, message, .. } = disruption;
            let step = step.to_string().to_lowercase();
            match overview.disrupted.len() - 1 {
                0 => format!("{node} is {step}: {message}"),
                more => format!("{node} is {step}: {message} ({more} more out of service)"),
            }
        };
        // A blocked node comes first: it is the one that someone may have to help.
        if let Some((blocked, reason)) =
            overview.disrupted.iter().find_map(|(d, why)| Some((d, (*why)?)))
        {
            let all = overview.disrupted.iter().all(|(_, blocked)| blocked.is_some());
            let phase = if all { UpgradePhase::Waiting } else { UpgradePhase::Progressing };
            return Some(Self::new(phase, reason, line(blocked)));
        }
        if let Some((first, _)) = overview.disrupted.first() {
            return Some(Self::progressing(line(first)));
        }
        let staging = overview.rollout.nodes.iter().filter(|node| node.state == NodeState::Staging);
        let staging: Vec<&str> = staging.map(|node| node.node.name.as_str()).collect();
        let message = match blocker {
            _ if staging.is_empty() => return None,
            Some(blocker) => format!("staging on {}; {blocker}", listing(&staging)),
            None => format!("staging on {}", listing(&staging)),
        };
        Some(Self::progressing(message))
    }

    fn new(phase: UpgradePhase, reason: &str, message: impl Into<String>) -> Self {
        Self { phase, reason: reason.into(), message: message.into() }
    }

    fn waiting(phase: UpgradePhase, blocker: &Blocker) -> Self {
        Self::new(phase, blocker.reason(), blocker.to_string())
    }

    fn progressing(message: String) -> Self {
        Self::new(UpgradePhase::Progressing, "Progressing", message)
    }
}

/// Someone who has set `spec.urgent` and still sees a wait for a window may have mistyped its version.
fn lapsed_urgency(overview: &Overview<'_>) -> Option<String> {
    let urgent = overview.rollout.spec.urgent.as_ref()?;
    matches!(overview.blocker?, Blocker::Window { .. } | Blocker::Freeze { .. })
        .then(|| format!("spec.urgent is for {}, not for {}", urgent.version, overview.target()))
}

fn no_nodes(overview: &Overview<'_>) -> String {
    match overview.rollout.nodes.first().map(|node| (node.name(), &node.state)) {
        Some((node, NodeState::Skipped(skip))) => {
            format!("every selected node is skipped: {node} {skip}")
        }
        _ => "spec.nodeSelector matches no node".into(),
    }
}
