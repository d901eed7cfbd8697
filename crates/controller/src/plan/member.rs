//! Where one selected node stands in one upgrade.

use std::fmt;

use jiff::Timestamp;
use osupgrade_api::{Duration, Failure, Hold, OSUpgradeSpec, Phase, reason};
use osupgrade_catalog::Version;

use super::clock::{Clock, after};
use super::settle;
use crate::fleet::{Child, Claim, Node, Report, Step, Verdict};

pub(crate) struct Member<'a> {
    pub(crate) node: &'a Node,
    /// An index into the roster's groups.
    pub(crate) group: usize,
    pub(crate) child: Option<&'a Child>,
    /// This upgrade's claim on the node.
    pub(crate) claim: Option<&'a Claim>,
    pub(crate) state: State,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum State {
    Skipped(Skip),
    /// It has no child for the current target and nonce.
    Unassigned,
    /// It is past the hop that the fleet is taking, and waits for the others.
    Ahead,
    /// Its agent has yet to pass the preflight.
    Checking,
    Checked,
    Staging,
    Staged,
    Rebooting,
    /// It runs its target, and is still claimed.
    Settling,
    Soaking {
        until: Timestamp,
    },
    Done,
    Failed(Fault),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Skip {
    Label,
    /// It belongs to the upgrade of this name.
    Taken(String),
    /// It runs a later version.
    Newer,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label => write!(f, "has the label {}", osupgrade_api::label::SKIP),
            Self::Taken(upgrade) => write!(f, "belongs to the OSUpgrade {upgrade}"),
            Self::Newer => {
                write!(f, "runs a later version, and spec.allowDowngradeTo does not name this one")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fault {
    pub(crate) verdict: Verdict,
    /// Which limit it counts against; none if it is left over from an earlier target.
    pub(crate) limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Failures,
    StagingFailures,
}

impl Fault {
    pub(crate) fn is_timeout(&self) -> bool {
        self.verdict.reason == reason::PROGRESS_DEADLINE_EXCEEDED
    }
}

impl<'a> Member<'a> {
    /// Whether the upgrade may act on the node at all.
    pub(crate) fn is_owned(&self) -> bool {
        !matches!(self.state, State::Skipped(Skip::Label | Skip::Taken(_)))
    }

    pub(crate) fn is_configured(&self) -> bool {
        !matches!(self.state, State::Skipped(_))
    }

    /// Whether nothing is left to do for it on the hop that the fleet is taking.
    pub(crate) fn is_through(&self) -> bool {
        matches!(self.state, State::Skipped(_) | State::Ahead | State::Done | State::Failed(_))
    }

    /// Whether it has yet to be claimed. A node that never settled after its last reboot goes again
    /// without being released in between.
    pub(super) fn is_queued(&self) -> bool {
        use State::{Checked, Checking, Staged, Staging, Unassigned};
        self.claim.is_none_or(|claim| claim.step == Step::Settling)
            && matches!(self.state, Unassigned | Checking | Checked | Staging | Staged)
    }

    /// Whether this nonce came before any failure that the node has now, and so asks for no retry.
    pub(super) fn has_seen(&self, nonce: &str) -> bool {
        self.child.is_some_and(|child| child.notes.nonce == nonce)
            || self.claim.is_some_and(|claim| claim.nonce.as_deref() == Some(nonce))
    }

    /// How its last attempt failed, while the next has no outcome yet.
    pub(crate) fn earlier_failure(&self) -> Option<Verdict> {
        let child = self.child?;
        let unretried = failure(child).filter(|f| f.reason != reason::DOWNGRADE_NOT_ALLOWED);
        unretried.or_else(|| child.notes.failure.clone().filter(|_| !child.is_finished()))
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        match &self.state {
            State::Failed(fault) => Some(fault),
            _ => None,
        }
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        let Verdict { reason, message } = self.fault()?.verdict.clone();
        Some(Failure { node: self.node.name.clone(), reason, message })
    }

    pub(super) fn version(&self) -> Option<&'a Version> {
        self.child?.current_version.as_ref()
    }

    pub(super) fn target(&self) -> Option<&'a Version> {
        self.child?.target.as_ref()
    }

    /// What its agent last said about the work in hand.
    pub(crate) fn last_word(&self) -> &str {
        match self.child.and_then(|child| child.report.as_ref()) {
            Some(report) if !report.verdict.message.is_empty() => &report.verdict.message,
            Some(_) => "its agent is at work",
            None => "its agent has not reported",
        }
    }
}

/// What an upgrade asks of a node.
pub(super) struct Terms<'a> {
    pub(super) spec: &'a OSUpgradeSpec,
    pub(super) goal: Option<&'a Version>,
    pub(super) soak: Duration,
}

/// The state of a node that the upgrade owns, but for the fleet's hops.
pub(super) fn state(member: &Member<'_>, terms: &Terms<'_>, clock: &Clock) -> State {
    let Some(child) = member.child else { return State::Unassigned };
    let is_current = child.notes.goal.as_ref() == terms.goal && !child.deleting;
    let deadline = terms.spec.rollout.progress_deadline;
    let overdue =
        member.claim.and_then(|c| settle::overdue(c, member.node, child, deadline, clock));
    if child.rebooting {
        let limit = is_current.then_some(Limit::Failures);
        return overdue.map_or(State::Rebooting, |verdict| State::Failed(Fault { verdict, limit }));
    }
    if !is_current {
        return State::Unassigned;
    }
    if let Some(verdict) = failure(child) {
        if verdict.reason == reason::DOWNGRADE_NOT_ALLOWED {
            let stands = child.spec.allow_downgrade == allows_downgrade(terms.spec, terms.goal);
            return if stands { State::Skipped(Skip::Newer) } else { State::Unassigned };
        }
        if !member.has_seen(&terms.spec.retry_nonce) {
            return State::Unassigned;
        }
        let disturbed = member.claim.is_some() || child.notes.released.is_some();
        let limit = if disturbed || child.has_attempted() {
            Limit::Failures
        } else {
            Limit::StagingFailures
        };
        return State::Failed(Fault { verdict, limit: Some(limit) });
    }
    let has_lost_its_permit = child.spec.allow_downgrade
        && !child.is_finished()
        && child.current_version.as_ref() > terms.goal
        && !allows_downgrade(terms.spec, terms.goal);
    if has_lost_its_permit {
        return State::Unassigned;
    }
    match (&child.report, overdue) {
        (Some(Report { phase: Phase::Completed, .. }), Some(verdict)) => {
            State::Failed(Fault { verdict, limit: Some(Limit::Failures) })
        }
        (Some(Report { phase: Phase::Completed, .. }), None) => {
            // Only a release restores the hold, so this tells even when the ledger is lost.
            let is_released = member.claim.is_none() && child.spec.hold_at.is_some();
            if is_released { soak(child, terms.soak, clock) } else { State::Settling }
        }
        (report, _) if child.spec.hold_at == Some(Hold::Download) => match report {
            Some(report) if report.checked => State::Checked,
            _ => State::Checking,
        },
        (Some(Report { phase: Phase::Staged, .. }), _) => State::Staged,
        _ => State::Staging,
    }
}

fn soak(child: &Child, soak: Duration, clock: &Clock) -> State {
    let released = child.notes.released.as_ref().filter(|_| child.has_attempted());
    let start = released.map(|released| released.at).or(child.notes.soaks_from);
    match start.map(|start| after(start, soak.get())) {
        Some(until) if !soak.get().is_zero() && !clock.has_reached(until) => {
            State::Soaking { until }
        }
        _ => State::Done,
    }
}

/// How a child has failed, by its agent's word or else by the controller's.
pub(super) fn failure(child: &Child) -> Option<Verdict> {
    match (&child.report, &child.spec.abort) {
        (Some(report @ Report { phase: Phase::Failed | Phase::Rejected, .. }), _) => {
            Some(report.verdict.clone())
        }
        (Some(Report { phase: Phase::Completed, .. }), Some(abort))
            if !abort.overrides_completion() =>
        {
            None
        }
        (_, abort) => abort.as_ref().map(|abort| Verdict::new(&abort.reason, &abort.message)),
    }
}

pub(super) fn allows_downgrade(spec: &OSUpgradeSpec, goal: Option<&Version>) -> bool {
    goal.is_some() && spec.allow_downgrade_to.parse().ok().as_ref() == goal
}
