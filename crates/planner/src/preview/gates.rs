//! The state of each gate, as far as one read of its objects tells.

use jiff::Timestamp;
use osupgrade_api::Gate;
use serde::Serialize;

use crate::decide::gates::{applies, query};
use crate::rollout::{self, RolloutState, listing};
use crate::snapshot::{ClusterSnapshot, ObjectQuery, Query, Verdict, one_line};

#[derive(Clone, Debug, Serialize)]
pub struct GatePreview {
    pub name: String,
    /// `open`, `closed`, `unknown` if it cannot be evaluated, or `not checked`.
    pub state: &'static str,
    pub message: String,
}

/// What the controller would ask about the gates of this OSUpgrade.
pub fn gate_queries(cluster: &ClusterSnapshot, name: &str, now: Timestamp) -> Vec<Query> {
    let rollouts = rollout::evaluate(cluster, now);
    let Some(rollout) = rollouts.iter().find(|rollout| rollout.upgrade.name == name) else {
        return Vec::new();
    };
    rollout.spec.rollout.gates.iter().map(|gate| query(rollout, gate)).collect()
}

pub(super) fn describe(cluster: &ClusterSnapshot, rollout: &RolloutState<'_>) -> Vec<GatePreview> {
    let describe = |gate: &Gate| {
        let (state, message) = state(cluster, rollout, gate);
        GatePreview { name: gate.name.clone(), state, message: one_line(&message, 512) }
    };
    rollout.spec.rollout.gates.iter().map(describe).collect()
}

fn state(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    gate: &Gate,
) -> (&'static str, String) {
    let query = ObjectQuery::of(&rollout.upgrade.name, gate);
    let verdicts = match query.and_then(|query| cluster.object_gates.get(&query)) {
        None => return ("not checked", "only the controller asks Prometheus".into()),
        Some(last) => match &last.answer.verdicts {
            Ok(verdicts) => verdicts,
            Err(error) => return ("unknown", error.clone()),
        },
    };
    let nodes = rollout.nodes_before_cordon().filter(|node| applies(rollout, gate, node));
    let all: Vec<_> = nodes.filter_map(|node| verdicts.get_key_value(node.name())).collect();
    let held = all.iter().filter(|(_, verdict)| **verdict != Verdict::True);
    let names: Vec<_> = held.clone().map(|(node, _)| node).collect();
    match held.map(|(_, verdict)| verdict).next() {
        Some(Verdict::False(object)) => {
            ("closed", format!("holds {}: its expression is false for {object}", listing(&names)))
        }
        Some(Verdict::Unknown(error)) => ("unknown", format!("holds {}: {error}", listing(&names))),
        _ if all.is_empty() => ("not checked", "it applies to no node that is left".into()),
        _ if gate.for_.get().is_zero() => ("open", String::new()),
        _ => ("open", format!("the controller has to see it so for {}", gate.for_)),
    }
}
