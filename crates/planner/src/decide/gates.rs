//! Whether an OSUpgrade's gates let one more node go.

use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::Gate;

use crate::rollout::{Blocker, RolloutNode, RolloutState};
use crate::snapshot::{
    ClusterSnapshot, GateAnswer, LockStep, Needs, PromQuery, Query, Reason, after,
};

/// How long a passing answer admits nodes, unless a node is released before that.
const PASS_LASTS: Duration = Duration::from_secs(3);
/// How soon a closed gate is asked again, and one that could not be evaluated.
const RETRY: Duration = Duration::from_secs(5);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(25);

/// Which of an OSUpgrade's gates hold a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    /// Those without `skipOnRollback`.
    Rollback,
    None,
}

impl Scope {
    pub(super) const ALL: [Self; 3] = [Self::All, Self::Rollback, Self::None];

    pub(super) fn of(rollout: &RolloutState<'_>, node: &RolloutNode<'_>) -> Self {
        let target = &rollout.target;
        if rollout.spec.rollout.gates.is_empty() || !target.is_rollback_from(node.running_version())
        {
            return Self::All;
        }
        // A node that never became healthy on the bad version is still locked. Like one that failed
        // its soak, it may itself be what keeps a gate closed.
        let has_failed = node.lock.is_some_and(|lock| lock.step == LockStep::PostBoot)
            || node.earlier_failure().is_some_and(|failure| failure.reason == Reason::SoakFailed);
        let skips_all = rollout.spec.skip_gates_on_rollback_to.parse().ok() == target.version;
        if has_failed || skips_all { Self::None } else { Self::Rollback }
    }

    pub(super) fn gates<'a>(self, rollout: &RolloutState<'a>) -> impl Iterator<Item = &'a Gate> {
        rollout.spec.rollout.gates.iter().filter(move |gate| match self {
            Self::All => true,
            Self::Rollback => !gate.skip_on_rollback,
            Self::None => false,
        })
    }
}

/// All gates are open if there is neither a blocker nor a need.
#[derive(Default)]
pub(super) struct GateCheck {
    /// The first gate that did not pass. It stays the blocker while it is being asked again.
    pub(super) blocker: Option<Blocker>,
    pub(super) needs: Needs,
    pub(super) recheck: Option<Timestamp>,
}

impl GateCheck {
    pub(super) fn is_open(&self) -> bool {
        self.blocker.is_none() && self.needs.0.is_empty()
    }
}

pub(super) fn check<'g>(
    cluster: &ClusterSnapshot,
    gates: impl IntoIterator<Item = &'g Gate>,
    now: Timestamp,
) -> GateCheck {
    let mut needs = Needs::default();
    for gate in gates {
        let query = PromQuery { promql: gate.prom_ql.clone(), span: gate.for_ };
        let answer = cluster.gates.get(&query);
        let expires = answer.and_then(|answer| expiry(cluster, answer)).filter(|at| now < *at);
        let own_need = expires.is_none().then_some(Query::PromQl(query));
        let name = gate.name.clone();
        let blocker = match answer.map(|answer| answer.passes.clone()) {
            None | Some(Ok(true)) => {
                needs.0.extend(own_need);
                continue;
            }
            Some(Ok(false)) => Blocker::Gate { name, span: gate.for_ },
            Some(Err(error)) => Blocker::GateError { name, error },
        };
        // The other gates do not matter until this one opens, so they are not asked.
        let needs = own_need.map(Needs::from).unwrap_or_default();
        return GateCheck { blocker: Some(blocker), needs, recheck: expires };
    }
    GateCheck { needs, ..GateCheck::default() }
}

/// When the gate has to be asked again. `None` is for an answer that no longer counts.
fn expiry(cluster: &ClusterSnapshot, answer: &GateAnswer) -> Option<Timestamp> {
    let lasts = match answer.passes {
        // The node that was released since may be what closes the gate, as by making Ceph rebalance.
        Ok(true) if Some(answer.asked) <= cluster.last_unlock => return None,
        Ok(true) => PASS_LASTS,
        Ok(false) => RETRY,
        Err(_) => RETRY_AFTER_ERROR,
    };
    Some(after(answer.answered, lasts))
}
