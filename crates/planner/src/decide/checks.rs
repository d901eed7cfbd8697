//! A group's checks: when they are asked, and what their answers mean for a soaking node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::Check;

use super::decisions::Decisions;
use super::promql;
use crate::rollout::{Blocker, NodeState, RolloutNode, RolloutState};
use crate::snapshot::{
    ClusterSnapshot, Needs, ObjectQuery, PromQuery, Query, Verdict, after, one_line,
};

/// How often the objects of a check are read.
const OBJECTS_PAUSE: Duration = Duration::from_secs(5);
/// How many queries of one OSUpgrade's checks Prometheus gets at a time.
const MAX_IN_FLIGHT: usize = 32;

/// What the checks say about a soaking node.
pub(super) enum Finding {
    /// Each has passed, and was asked after the soak's time was over.
    Passed,
    /// Nothing speaks against the node, but an answer is missing or came too early to end the soak.
    NotYet,
    Held(Blocker),
    /// Has the message of the failure.
    Failed(String),
}

/// One node's soak. An answer that was asked for before `start` says nothing about it.
pub(super) struct Soak<'a> {
    cluster: &'a ClusterSnapshot,
    rollout: &'a RolloutState<'a>,
    node: &'a RolloutNode<'a>,
    start: Timestamp,
    until: Timestamp,
}

/// Has each check of a soaking node asked again when its answer is due.
pub(super) fn keep_asking(decisions: &mut Decisions<'_>, rollout: &RolloutState<'_>) {
    let (cluster, now) = (decisions.cluster, decisions.now);
    let mut due = BTreeSet::new();
    for (index, group) in rollout.groups.iter().enumerate() {
        for check in group.checks() {
            let soaks = rollout.nodes_of(index).filter_map(|node| Soak::of(cluster, rollout, node));
            if let Some(query) = ObjectQuery::of_check(&rollout.upgrade.name, group.name, check) {
                match soaks.clone().map(|soak| soak.objects_due(&query)).min() {
                    Some(at) if at > now => decisions.recheck_at(at),
                    Some(_) => {
                        let nodes = soaks.map(|soak| soak.node.name().into()).collect();
                        decisions.need(Query::Objects { query, nodes }.into());
                    }
                    None => {}
                }
                continue;
            }
            for (at, query) in soaks.flat_map(|soak| soak.queries_due(check)) {
                decisions.recheck_at(at);
                due.extend((at <= now).then_some((at, query)));
            }
        }
    }
    // A query stays due until it is answered, so those in flight stay at the front.
    let mut queries = BTreeSet::new();
    for (_, query) in due {
        if queries.len() < MAX_IN_FLIGHT {
            queries.insert(Query::PromQl(query));
        }
    }
    decisions.need(Needs(queries));
}

impl<'a> Soak<'a> {
    /// `None` unless the node's soak has begun.
    pub(super) fn of(
        cluster: &'a ClusterSnapshot,
        rollout: &'a RolloutState<'a>,
        node: &'a RolloutNode<'a>,
    ) -> Option<Self> {
        let NodeState::Soaking { until } = node.state else { return None };
        Some(Self { cluster, rollout, node, start: node.progress?.soak_start()?, until })
    }

    /// The worst that any check says.
    pub(super) fn finding(&self) -> Finding {
        let group = &self.rollout.groups[self.node.group];
        let findings = group.checks().iter().map(|check| {
            match ObjectQuery::of_check(&self.rollout.upgrade.name, group.name, check) {
                Some(query) => self.judge_objects(check, &query),
                None => self.judge_prometheus(check),
            }
        });
        let worst = findings.min_by_key(|finding| match finding {
            Finding::Failed(_) => 0,
            Finding::Held(_) => 1,
            Finding::NotYet => 2,
            Finding::Passed => 3,
        });
        worst.unwrap_or(Finding::Passed)
    }

    fn judge_objects(&self, check: &Check, query: &ObjectQuery) -> Finding {
        let last = self.cluster.object_gates.get(query);
        let Some(last) = last.filter(|last| last.answer.asked >= self.start) else {
            return Finding::NotYet;
        };
        let (name, asked) = (self.node.name(), last.answer.asked);
        match last.answer.verdicts.as_ref().map(|by_node| by_node.get(name)) {
            Ok(None) => Finding::NotYet,
            Ok(Some(Verdict::True)) => self.passed(asked),
            Ok(Some(Verdict::False(object))) => {
                let since = last.unchanged_since.get(name).map_or(asked, |at| self.start.max(*at));
                let has_lasted = after(since.min(asked), check.for_.get()) <= asked;
                self.failing(check, format!("its expression is false for {object}"), has_lasted)
            }
            Ok(Some(Verdict::Unknown(error))) | Err(error) => self.unknown(check, error),
        }
    }

    /// Evidence against the node counts even while `promQL` returns nothing: the release may be what
    /// took the data away.
    fn judge_prometheus(&self, check: &Check) -> Finding {
        let answer = |query: Option<PromQuery>| {
            let answer = self.cluster.gates.get(&query?).filter(|a| a.asked >= self.start)?;
            Some((answer.passes.as_ref().copied(), answer.asked))
        };
        match (answer(self.query(&check.fail_when)), answer(self.query_to_pass(check))) {
            (Some((Ok(true), _)), _) => {
                let cause = "its failWhen query returns something".into();
                match answer(self.query_over_span(check)) {
                    Some((Ok(true), asked)) if asked >= self.earliest_failure(check) => {
                        self.failing(check, cause, true)
                    }
                    Some((Err(error), _)) => self.unknown(check, error),
                    _ => self.failing(check, cause, false),
                }
            }
            (Some((Err(error), _)), _) | (_, Some((Err(error), _))) => self.unknown(check, error),
            (_, Some((Ok(true), asked))) => self.passed(asked),
            (_, Some((Ok(false), _))) => self.unknown(check, "its promQL query returns nothing"),
            (_, None) => Finding::NotYet,
        }
    }

    fn passed(&self, asked: Timestamp) -> Finding {
        if asked >= self.until { Finding::Passed } else { Finding::NotYet }
    }

    fn failing(&self, check: &Check, cause: String, has_lasted: bool) -> Finding {
        let (name, span) = (check.name.clone(), check.for_);
        match has_lasted {
            true if span.get().is_zero() => {
                Finding::Failed(format!("check {name} failed: {cause}"))
            }
            true => Finding::Failed(format!("check {name} failed for {span}: {cause}")),
            false => {
                let node = self.node.name().into();
                Finding::Held(Blocker::CheckFailing { name, node, cause, span })
            }
        }
    }

    fn unknown(&self, check: &Check, cause: &str) -> Finding {
        let (name, node) = (check.name.clone(), self.node.name().into());
        Finding::Held(Blocker::CheckUnknown { name, node, cause: one_line(cause, 512) })
    }

    fn earliest_failure(&self, check: &Check) -> Timestamp {
        after(self.start, check.for_.get())
    }

    /// Asks whether the text returns something now.
    fn query(&self, text: &str) -> Option<PromQuery> {
        let promql = promql::for_node(text, self.node.name());
        (!text.is_empty()).then(|| PromQuery { promql, span: Default::default() })
    }

    /// Asks whether there is data, and no evidence in it, at one instant. With two queries, bad data
    /// that arrives between them would pass.
    fn query_to_pass(&self, check: &Check) -> Option<PromQuery> {
        let data = self.query(&check.prom_ql)?;
        let Some(evidence) = self.query(&check.fail_when) else { return Some(data) };
        // Either may end in a comment, which the newline ends.
        let promql = format!("({}\n) unless on() ({}\n)", data.promql, evidence.promql);
        Some(PromQuery { promql, ..data })
    }

    /// Asks whether `failWhen` has returned something for all of `for`. That costs Prometheus more, so
    /// there is no such query until it returns something now, and `for` has passed since the release.
    fn query_over_span(&self, check: &Check) -> Option<PromQuery> {
        let query = self.query(&check.fail_when)?;
        let last = self.cluster.gates.get(&query)?;
        (last.passes == Ok(true) && last.asked >= self.earliest_failure(check))
            .then_some(PromQuery { span: check.for_, ..query })
    }

    fn queries_due(&self, check: &Check) -> Vec<(Timestamp, PromQuery)> {
        let queries =
            [self.query_to_pass(check), self.query(&check.fail_when), self.query_over_span(check)];
        let pause = self.cluster.pause_between_checks();
        let due = |query| match self.cluster.gates.get(&query) {
            Some(last) => (self.due(last.asked, after(last.answered, pause)), query),
            None => (self.start, query),
        };
        queries.into_iter().flatten().map(due).collect()
    }

    fn objects_due(&self, query: &ObjectQuery) -> Timestamp {
        let last = self.cluster.object_gates.get(query).map(|last| &last.answer);
        let covers_node = |by_node: &BTreeMap<_, _>| by_node.contains_key(&self.node.node.name);
        last.filter(|last| last.verdicts.as_ref().map_or(true, covers_node))
            .map_or(self.start, |last| self.due(last.asked, after(last.answered, OBJECTS_PAUSE)))
    }

    /// An answer is renewed when it `expires`, and also at the soak's start and at the end of its time.
    fn due(&self, asked: Timestamp, expires: Timestamp) -> Timestamp {
        [self.start, self.until].into_iter().filter(|at| *at > asked).fold(expires, Timestamp::min)
    }
}
