//! Watches a released node through its soak, which passes only on evidence that it stayed up.

use jiff::Timestamp;

use super::write::{self, Write};
use crate::snapshot::{
    ClusterSnapshot, ControllerState, Needs, Node, NodeProgress, Reason, ReasonAndMessage,
    SoakBaseline,
};

/// Starts, fails or ends the soak of a node that is in it `until` then.
pub(super) fn decide(
    cluster: &ClusterSnapshot,
    node: &Node,
    progress: &NodeProgress,
    until: Timestamp,
    now: Timestamp,
) -> Result<Option<Write>, Needs> {
    let (state, current) = (&progress.state, SoakBaseline::from(node));
    let fail = |message| {
        let why = ReasonAndMessage::new(Reason::SoakFailed, message);
        Ok(Some(write::abort(cluster.fresh(node)?, progress, why)))
    };
    let record = |state| Ok(Some(write::record_soak(cluster.fresh(node)?, progress, state)));
    match &state.soak_baseline {
        Some(baseline) if baseline.boot_id != current.boot_id => {
            fail("the node restarted during its soak")
        }
        baseline if !node.is_ready() || baseline.as_ref().is_some_and(|b| *b != current) => {
            fail("the node stopped being Ready during its soak")
        }
        Some(_) if now < until => Ok(None),
        Some(_) => record(ControllerState { soak_baseline: None, ..state.clone() }),
        // No release has recorded a baseline, as when the node ran the target already.
        None => {
            let soaks_from = state.soaks_from.or(progress.soak_start().is_none().then_some(now));
            record(ControllerState { soaks_from, soak_baseline: Some(current), ..state.clone() })
        }
    }
}
