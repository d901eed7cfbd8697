//! Watches a released node through its soak, which passes only on evidence that it stayed up and
//! that its group's checks hold.

use jiff::Timestamp;

use super::checks::{Finding, Soak};
use super::decisions::Decisions;
use super::write;
use crate::rollout::{RolloutNode, RolloutState};
use crate::snapshot::{ControllerState, NodeProgress, Reason, ReasonAndMessage, SoakBaseline};

/// Starts, fails or ends the soak of a node that is in it `until` then.
pub(super) fn decide(
    decisions: &mut Decisions<'_>,
    rollout: &RolloutState<'_>,
    soaking: &RolloutNode<'_>,
    progress: &NodeProgress,
    until: Timestamp,
) {
    let (cluster, now, node) = (decisions.cluster, decisions.now, soaking.node);
    let (state, current) = (&progress.state, SoakBaseline::from(node));
    let fail = |message: &str| {
        let why = ReasonAndMessage::new(Reason::SoakFailed, message);
        cluster.fresh(node).map(|node| write::abort(node, progress, why))
    };
    let record = |state| cluster.fresh(node).map(|node| write::record_soak(node, progress, state));
    let write = match &state.soak_baseline {
        Some(baseline) if baseline.boot_id != current.boot_id => {
            fail("the node restarted during its soak")
        }
        baseline if !node.is_ready() || baseline.as_ref().is_some_and(|b| *b != current) => {
            fail("the node stopped being Ready during its soak")
        }
        Some(_) => match Soak::of(cluster, rollout, soaking).map(|soak| soak.finding()) {
            Some(Finding::Failed(message)) => fail(&message),
            Some(Finding::Passed) if now >= until => {
                record(ControllerState { soak_baseline: None, ..state.clone() })
            }
            Some(Finding::Held(blocker)) => {
                decisions.held_soaks.entry(rollout.upgrade.name.clone()).or_insert(blocker);
                return;
            }
            _ => return,
        },
        // No release has recorded a baseline, as when the node ran the target already.
        None => {
            let soaks_from = state.soaks_from.or(progress.soak_start().is_none().then_some(now));
            record(ControllerState { soaks_from, soak_baseline: Some(current), ..state.clone() })
        }
    };
    decisions.write_or_need(write);
}
