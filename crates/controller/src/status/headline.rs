//! The phase, and the one line that says why.

use osupgrade_api::{Disruption, UpgradePhase};

use super::Rollup;
use crate::plan::{State, Wait, listing};

pub(super) struct Headline {
    pub(super) phase: UpgradePhase,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Headline {
    pub(super) fn of(rollup: &Rollup<'_>, wait: Option<&Wait>) -> Self {
        use UpgradePhase::{Completed, Halted, Paused, Pending, Waiting};
        let counts = &rollup.counts;
        let has_started = counts.pending < counts.configured;
        match (wait, &rollup.fleet.sync_error) {
            _ if rollup.is_complete => {
                let nodes = match counts.done {
                    1 => "1 node runs".into(),
                    done => format!("{done} nodes run"),
                };
                Self::new(Completed, "Completed", format!("{nodes} {}", rollup.target()))
            }
            (Some(wait @ Wait::Paused), _) => Self::waiting(Paused, wait),
            (Some(wait), _) if wait.halts() => Self::waiting(Halted, wait),
            (_, Some(error)) => Self::new(Waiting, "SyncFailed", error),
            _ if counts.configured == 0 => Self::new(Pending, "NoNodes", no_nodes(rollup)),
            _ => Self::at_work(rollup, wait).unwrap_or_else(|| match wait {
                Some(wait @ (Wait::Node { .. } | Wait::CatalogUnavailable(_))) if !has_started => {
                    Self::waiting(Pending, wait)
                }
                Some(wait) => Self::waiting(Waiting, wait),
                None if has_started => Self::progressing("choosing the next node".into()),
                None => Self::new(Pending, "Checking", "checking the nodes"),
            }),
        }
    }

    /// What is going on, if any node is out of service or staging.
    fn at_work(rollup: &Rollup<'_>, wait: Option<&Wait>) -> Option<Self> {
        let line = |disruption: &Disruption| {
            let Disruption { node, step, message, .. } = disruption;
            let step = step.to_string().to_lowercase();
            match rollup.disrupted.len() - 1 {
                0 => format!("{node} is {step}: {message}"),
                more => format!("{node} is {step}: {message} ({more} more out of service)"),
            }
        };
        // A blocked node comes first: it is the one that someone may have to see to.
        if let Some((blocked, _)) = rollup.disrupted.iter().find(|(_, blocked)| *blocked) {
            let all = rollup.disrupted.iter().all(|(_, blocked)| *blocked);
            let phase = if all { UpgradePhase::Waiting } else { UpgradePhase::Progressing };
            return Some(Self::new(phase, "DrainBlocked", line(blocked)));
        }
        if let Some((first, _)) = rollup.disrupted.first() {
            return Some(Self::progressing(line(first)));
        }
        let staging = rollup.roster.members.iter().filter(|member| member.state == State::Staging);
        let staging: Vec<&str> = staging.map(|member| member.node.name.as_str()).collect();
        let message = match wait {
            _ if staging.is_empty() => return None,
            Some(wait) => format!("staging on {}; {wait}", listing(&staging)),
            None => format!("staging on {}", listing(&staging)),
        };
        Some(Self::progressing(message))
    }

    fn new(phase: UpgradePhase, reason: &str, message: impl Into<String>) -> Self {
        Self { phase, reason: reason.into(), message: message.into() }
    }

    fn waiting(phase: UpgradePhase, wait: &Wait) -> Self {
        Self::new(phase, wait.reason(), wait.to_string())
    }

    fn progressing(message: String) -> Self {
        Self::new(UpgradePhase::Progressing, "Progressing", message)
    }
}

fn no_nodes(rollup: &Rollup<'_>) -> String {
    match rollup.roster.members.first().map(|member| (&member.node.name, &member.state)) {
        Some((node, State::Skipped(skip))) => {
            format!("every selected node is skipped: {node} {skip}")
        }
        _ => "spec.nodeSelector matches no node".into(),
    }
}
