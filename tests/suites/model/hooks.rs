//! The Jobs of hooks, and the rules for their order.

use std::collections::BTreeMap;

use osupgrade_api::Hooks;
use osupgrade_planner::NewJob;
use osupgrade_planner::snapshot::{Job, JobRef, JobState, NodeLock};
use serde_json::json;

use crate::world::{UPGRADE, index_of};

const BEFORE_DRAIN: &str = "set";
const AFTER_REBOOT: &str = "check";
const AFTER_RELEASE: &str = "unset";

pub(crate) fn one_at_each_point() -> Hooks {
    let one = |name| json!([{"name": name, "cronJobRef": {"namespace": "ops", "name": name}}]);
    let hooks = json!({"beforeDrain": one(BEFORE_DRAIN), "afterReboot": one(AFTER_REBOOT), "afterRelease": one(AFTER_RELEASE)});
    serde_json::from_value(hooks).expect("hooks")
}

/// A Job never expires here, as none does in the minutes for which a write can be on its way.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Jobs {
    pub(crate) are_used: bool,
    pub(crate) next_fails: bool,
    stored: BTreeMap<JobRef, Job>,
    turns: [Turn; 3],
}

/// What has happened to a node under its lock.
#[derive(Clone, Debug, Default, Hash)]
struct Turn {
    before_drain: Option<JobRef>,
    /// From the creation of a `beforeDrain` Job until that of an `afterRelease` one.
    is_owed: bool,
    has_run_after_release: bool,
}

/// `Err` is the rule that was broken.
type Verdict = Result<(), String>;

fn require(holds: bool, broken: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(broken()) }
}

impl Jobs {
    pub(crate) fn read(&self, name: &JobRef) -> JobState {
        self.stored.get(name).cloned().map_or(JobState::Missing, JobState::Found)
    }

    pub(crate) fn expire(&mut self, name: &JobRef) {
        self.stored.entry(name.clone()).and_modify(|job| job.expires = true);
    }

    /// Ends the Job that is running, and returns whether there was one.
    pub(crate) fn finish(&mut self) -> bool {
        let Some(job) = self.stored.values_mut().find(|job| job.result.is_none()) else {
            return false;
        };
        let fails = std::mem::take(&mut self.next_fails);
        job.result = Some(if fails { Err("failed".into()) } else { Ok(()) });
        true
    }

    /// The budget is one node, so no two Jobs may ever run at once.
    pub(crate) fn create(&mut self, new: &NewJob, is_cordoned_by_us: bool) -> Verdict {
        let NewJob { job, hook, node, .. } = new;
        if self.stored.contains_key(job) {
            return Ok(());
        }
        require(!self.is_any_running(), || format!("{job} is created while another runs"))?;
        self.stored.insert(job.clone(), Job::default());
        let mut others = self.turns.iter().enumerate().filter(|(i, _)| *i != index_of(node));
        let is_another_owed = others.any(|(_, turn)| turn.is_owed);
        let turn = &mut self.turns[index_of(node)];
        require(!turn.has_run_after_release, || format!("{job} comes after afterRelease"))?;
        match hook.name.as_str() {
            BEFORE_DRAIN => {
                turn.is_owed = true;
                let is_first = turn.before_drain.replace(job.clone()).is_none();
                require(is_first && !is_another_owed, || format!("{job} repeats or crosses a turn"))
            }
            AFTER_RELEASE => {
                (turn.is_owed, turn.has_run_after_release) = (false, true);
                require(!is_cordoned_by_us, || format!("{job} comes before the uncordon"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn reboot_is_allowed(&self, node: &str, upgrade: &str) -> Verdict {
        let job = self.turns[index_of(node)].before_drain.as_ref().map(|job| &self.stored[job]);
        let has_passed = job.is_some_and(|job| job.result == Some(Ok(())));
        require(has_passed || !self.are_used || upgrade != UPGRADE, || {
            format!("{node} may reboot, though beforeDrain has not succeeded")
        })
    }

    pub(crate) fn locks_change(
        &mut self,
        old: &BTreeMap<String, NodeLock>,
        new: &BTreeMap<String, NodeLock>,
    ) -> Verdict {
        let has_ended =
            |(node, lock): &(&String, &NodeLock)| new.get(*node).is_none_or(|n| n.id != lock.id);
        for (node, _) in old.iter().filter(has_ended) {
            let is_owed = std::mem::take(&mut self.turns[index_of(node)]).is_owed;
            // A node that goes again without a release takes what it is owed to its new lock.
            self.turns[index_of(node)].is_owed = is_owed;
            require(!is_owed || new.contains_key(node), || {
                format!("{node} is freed, and no afterRelease has followed its beforeDrain")
            })?;
            require(!self.is_any_running(), || format!("{node} is freed while a Job runs"))?;
        }
        Ok(())
    }

    fn is_any_running(&self) -> bool {
        self.stored.values().any(|job| job.result.is_none())
    }
}
