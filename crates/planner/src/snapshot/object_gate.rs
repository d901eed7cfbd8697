//! What the controller has found out about the gates on objects.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::{Gate, GateObject};

use super::cluster::ClusterSnapshot;
use super::time::after;

/// If the objects go unread for longer than this, nobody knows that the expression stayed true.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// Asks whether `expression` is true for all the objects. Each OSUpgrade asks for its own nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectQuery {
    pub upgrade: String,
    pub object: GateObject,
    pub expression: String,
}

impl ObjectQuery {
    /// `None` for a gate on Prometheus.
    pub(crate) fn of(upgrade: &str, gate: &Gate) -> Option<Self> {
        let (object, expression) = (gate.object.clone()?, gate.expression.clone());
        Some(Self { upgrade: upgrade.into(), object, expression })
    }
}

/// What an expression says about one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    True,
    /// Names the first object for which it is false.
    False(String),
    /// Why it cannot be evaluated for this node.
    Unknown(String),
}

/// By the name of the node. `Err` is a problem that all nodes share, such as a missing object.
pub type Verdicts = Result<BTreeMap<String, Verdict>, String>;

/// The outcome of one read of a gate's objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectAnswer {
    pub asked: Timestamp,
    pub answered: Timestamp,
    pub verdicts: Verdicts,
}

/// The latest answer, and what the answers before it add.
#[derive(Clone, Debug)]
pub struct ObjectGateState {
    pub(crate) answer: ObjectAnswer,
    /// For each node with a true verdict, since when every answer has had one. Only the leader's
    /// memory has this, so a new leader waits out `for` again.
    pub(crate) true_since: BTreeMap<String, Timestamp>,
}

impl ClusterSnapshot {
    pub fn set_object_answer(&mut self, query: ObjectQuery, answer: ObjectAnswer) {
        let earlier = (self.object_gates.remove(&query))
            .filter(|earlier| answer.asked <= after(earlier.answer.answered, LONGEST_GAP));
        let earlier = earlier.map(|earlier| earlier.true_since).unwrap_or_default();
        let true_since = (answer.verdicts.iter().flatten())
            .filter(|(_, verdict)| **verdict == Verdict::True)
            .map(|(node, _)| (node.clone(), *earlier.get(node).unwrap_or(&answer.answered)))
            .collect();
        self.object_gates.insert(query, ObjectGateState { answer, true_since });
    }
}
