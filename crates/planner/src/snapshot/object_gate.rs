//! What the controller has found out about the gates and checks on objects.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::{Check, Gate, GateObject};

use super::cluster::ClusterSnapshot;
use super::time::after;

/// If the objects go unread for longer than this, nobody knows that the verdict stayed the same.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// Asks whether `expression` is true for all the objects. Each OSUpgrade asks for its own nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectQuery {
    pub upgrade: String,
    /// The group whose check this is. `None` for a gate, which is asked about other nodes.
    pub group: Option<String>,
    pub object: GateObject,
    pub expression: String,
}

impl ObjectQuery {
    /// `None` for a gate on Prometheus.
    pub(crate) fn of(upgrade: &str, gate: &Gate) -> Option<Self> {
        let (object, expression) = (gate.object.clone()?, gate.expression.clone());
        Some(Self { upgrade: upgrade.into(), group: None, object, expression })
    }

    /// `None` for a check on Prometheus.
    pub(crate) fn of_check(upgrade: &str, group: &str, check: &Check) -> Option<Self> {
        let (object, expression) = (check.object.clone()?, check.expression.clone());
        Some(Self { upgrade: upgrade.into(), group: Some(group.into()), object, expression })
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
    /// For each node, since when every answer has had the same kind of verdict. Only the leader's
    /// memory has this, so a new leader waits out `for` again.
    pub(crate) unchanged_since: BTreeMap<String, Timestamp>,
}

impl ClusterSnapshot {
    pub fn set_object_answer(&mut self, query: ObjectQuery, answer: ObjectAnswer) {
        let earlier = (self.object_gates.remove(&query))
            .filter(|earlier| answer.asked <= after(earlier.answer.answered, LONGEST_GAP));
        let since = |node: &String, verdict| {
            let earlier = earlier.as_ref()?;
            let before = earlier.answer.verdicts.as_ref().ok()?.get(node)?;
            earlier
                .unchanged_since
                .get(node)
                .filter(|_| discriminant(before) == discriminant(verdict))
        };
        let unchanged_since = (answer.verdicts.iter().flatten())
            .map(|(node, verdict)| {
                (node.clone(), *since(node, verdict).unwrap_or(&answer.answered))
            })
            .collect();
        self.object_gates.insert(query, ObjectGateState { answer, unchanged_since });
    }
}
