//! Whether an OSUpgrade's gates let a node go.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::Gate;

use super::choose::Nodes;
use super::decisions::Decisions;
use crate::rollout::{Blocker, RolloutNode, RolloutState};
use crate::snapshot::{
    ClusterSnapshot, GateAnswer, Needs, ObjectAnswer, ObjectGateState, ObjectQuery, PromQuery,
    Query, Verdict, after, one_line,
};

/// How long a passing answer admits nodes, unless a node is released before that.
const PASS_LASTS: Duration = Duration::from_secs(3);
/// How soon a closed gate is asked again, and a Prometheus that could not answer.
const RETRY: Duration = Duration::from_secs(5);
const RETRY_PROMETHEUS: Duration = Duration::from_secs(25);

/// The gates of one OSUpgrade, each with its last answer.
pub(super) struct Gates<'a> {
    rollout: &'a RolloutState<'a>,
    answers: Vec<Option<Answer<'a>>>,
    last_unlock: Option<Timestamp>,
    now: Timestamp,
}

#[derive(Clone, Copy)]
enum Answer<'a> {
    Prometheus(&'a GateAnswer),
    Objects(&'a ObjectGateState),
}

/// A gate that did not pass for a node. It stays closed while it is being asked again.
struct Closed {
    index: usize,
    blocker: Blocker,
    ask_again: Timestamp,
}

/// What a gate's last answer means for one node.
enum State {
    Open,
    Closed(Closed),
    /// There is no answer, or a passing one that is too old to admit the node.
    Unasked,
}

impl<'a> Gates<'a> {
    pub(super) fn of(
        cluster: &'a ClusterSnapshot,
        rollout: &'a RolloutState<'a>,
        now: Timestamp,
    ) -> Self {
        let answer = |gate| match ObjectQuery::of(&rollout.upgrade.name, gate) {
            Some(query) => cluster.object_gates.get(&query).map(Answer::Objects),
            None => cluster.gates.get(&PromQuery::of(gate)).map(Answer::Prometheus),
        };
        let answers = rollout.spec.rollout.gates.iter().map(answer).collect();
        Self { rollout, answers, last_unlock: cluster.last_unlock, now }
    }

    pub(super) fn is_closed_for(&self, node: &RolloutNode<'_>) -> bool {
        self.first_closed(node).is_some()
    }

    /// Leaves out the nodes that a gate is known to hold, and has that gate asked again in time. If
    /// no node is left, `Err` is what holds the first.
    pub(super) fn without_closed(
        &self,
        decisions: &mut Decisions<'_>,
        mut nodes: Nodes<'a>,
    ) -> Result<Nodes<'a>, Blocker> {
        let (mut first_blocker, mut due) = (None, BTreeSet::new());
        nodes.retain(|node| {
            // The other gates do not matter until this one opens, so they are not asked.
            let Some(closed) = self.first_closed(node) else { return true };
            first_blocker.get_or_insert(closed.blocker);
            due.extend((closed.ask_again <= self.now).then_some(closed.index));
            decisions.recheck_at(closed.ask_again);
            false
        });
        decisions.need(self.queries(due));
        first_blocker.filter(|_| nodes.is_empty()).map_or(Ok(nodes), Err)
    }

    /// Of nodes for which no gate is closed, those whose gates have all just passed, and what has to
    /// be asked for the others.
    pub(super) fn just_passed(&self, mut nodes: Nodes<'a>) -> (Nodes<'a>, Needs) {
        let mut due = BTreeSet::new();
        nodes.retain(|node| {
            let not_open = self.states(node).filter(|(_, state)| !matches!(state, State::Open));
            let not_open: Vec<usize> = not_open.map(|(index, _)| index).collect();
            due.extend(&not_open);
            not_open.is_empty()
        });
        (nodes, self.queries(due))
    }

    /// Objects have no history, so an expression with `for` is evaluated all the while that a node has
    /// its cordon ahead. Otherwise the time would start again after each wait, such as the read-back.
    pub(super) fn keep_sampling(&self, decisions: &mut Decisions<'_>) {
        for (index, gate) in self.rollout.spec.rollout.gates.iter().enumerate() {
            let is_timed = gate.object.is_some() && !gate.for_.get().is_zero();
            if !is_timed || self.rollout.nodes_before_cordon().next().is_none() {
                continue;
            }
            match self.answers[index] {
                Some(Answer::Objects(last)) if self.now < after(last.answer.answered, RETRY) => {
                    decisions.recheck_at(after(last.answer.answered, RETRY));
                }
                _ => decisions.need(self.queries([index].into())),
            }
        }
    }

    fn queries(&self, indexes: BTreeSet<usize>) -> Needs {
        let gates = &self.rollout.spec.rollout.gates;
        Needs(indexes.into_iter().map(|index| query(self.rollout, &gates[index])).collect())
    }

    fn first_closed(&self, node: &RolloutNode<'_>) -> Option<Closed> {
        self.states(node).find_map(|(_, state)| match state {
            State::Closed(closed) => Some(closed),
            State::Open | State::Unasked => None,
        })
    }

    /// The state of each gate that counts for this node, with its index in the spec.
    fn states(&self, node: &RolloutNode<'_>) -> impl Iterator<Item = (usize, State)> {
        let gates = self.rollout.spec.rollout.gates.iter().enumerate();
        gates.filter(move |(_, gate)| applies(self.rollout, gate, node)).map(
            move |(index, gate)| {
                let state = match self.answers[index] {
                    None => State::Unasked,
                    Some(Answer::Prometheus(answer)) => self.judge_prometheus(index, gate, answer),
                    Some(Answer::Objects(last)) => {
                        self.judge_objects(index, gate, last, node.name())
                    }
                };
                (index, state)
            },
        )
    }

    fn judge_prometheus(&self, index: usize, gate: &Gate, answer: &GateAnswer) -> State {
        let name = gate.name.clone();
        let (blocker, lasts) = match answer.passes.clone() {
            Ok(true) => return self.judge_pass(answer.asked, answer.answered),
            Ok(false) => (Blocker::Gate { name, span: gate.for_ }, RETRY),
            Err(error) => (Blocker::GateError { name, error }, RETRY_PROMETHEUS),
        };
        State::Closed(Closed { index, blocker, ask_again: after(answer.answered, lasts) })
    }

    fn judge_objects(
        &self,
        index: usize,
        gate: &Gate,
        last: &ObjectGateState,
        node: &str,
    ) -> State {
        let ObjectAnswer { asked, answered, verdicts } = &last.answer;
        let (name, span) = (gate.name.clone(), gate.for_);
        let has_lasted = |since| span.get().is_zero() || after(since, span.get()) <= *asked;
        let blocker = match verdicts.as_ref().map(|by_node| by_node.get(node)) {
            Ok(None) => return State::Unasked,
            Ok(Some(Verdict::True))
                if last.unchanged_since.get(node).copied().is_some_and(has_lasted) =>
            {
                return self.judge_pass(*asked, *answered);
            }
            Ok(Some(Verdict::True)) => Blocker::GateTooRecent { name, node: node.into(), span },
            Ok(Some(Verdict::False(object))) => {
                Blocker::GateFalse { name, node: node.into(), object: object.clone() }
            }
            Ok(Some(Verdict::Unknown(error))) | Err(error) => {
                Blocker::GateError { name, error: one_line(error, 512) }
            }
        };
        State::Closed(Closed { index, blocker, ask_again: after(*answered, RETRY) })
    }

    fn judge_pass(&self, asked: Timestamp, answered: Timestamp) -> State {
        // A node that was released since may be what closes the gate, as by making Ceph rebalance.
        let is_fresh = self.last_unlock < Some(asked) && self.now < after(answered, PASS_LASTS);
        if is_fresh { State::Open } else { State::Unasked }
    }
}

/// One read of a gate's objects answers for all the nodes. The time for evaluating is limited, so
/// they are in the order in which they need the answer.
pub(crate) fn query(rollout: &RolloutState<'_>, gate: &Gate) -> Query {
    let Some(query) = ObjectQuery::of(&rollout.upgrade.name, gate) else {
        return Query::PromQl(PromQuery::of(gate));
    };
    let mut nodes: Vec<_> = rollout.nodes_before_cordon().collect();
    nodes.sort_by_key(|node| (node.lock.is_none(), node.group, node.domain));
    Query::Objects { query, nodes: nodes.iter().map(|node| node.name().into()).collect() }
}

/// Every gate counts for a node that is going forward. On the way back there are exceptions.
pub(crate) fn applies(rollout: &RolloutState<'_>, gate: &Gate, node: &RolloutNode<'_>) -> bool {
    if !node.direction.is_back {
        return true;
    }
    let skips_all = rollout.spec.skip_gates_on_rollback_to.parse().ok() == rollout.target.version;
    // A node that failed on the bad version may itself be what keeps a gate closed.
    !(gate.skip_on_rollback || skips_all || node.is_unhealthy_on_its_version())
}
