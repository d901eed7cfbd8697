//! What a lock stores about its node's hooks, and what is read of their Jobs and CronJobs.

use std::fmt;

use jiff::Timestamp;
use osupgrade_api::Hook;
use osupgrade_catalog::Version;
use serde::{Deserialize, Serialize};

/// How far a locked node's hooks have come. Its JSON is a stored format, as part of the lock's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HookState {
    /// Stored before the first Job is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owed: Option<OwedHooks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<RunningHook>,
    /// The names of the last Jobs that ended, well or not. It keeps as many as the longest list has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ended: Vec<String>,
    /// Whether an `afterReboot` hook has failed, and the node has not completed a retry or another
    /// version since. It is not uncordoned meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_after_reboot: bool,
    /// How often a retry has run the `afterReboot` hooks again. It gives their Jobs new names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// Set when the first `afterRelease` hook begins, so that all of them are told the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<TurnOutcome>,
    /// Why the last `afterRelease` hook that failed did so. There may be no node left to fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_failure: Option<String>,
}

impl HookState {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What to add to a message about a node that is not back, or nothing.
    pub(crate) fn owed_notice(&self) -> &'static str {
        match self.owed.as_ref().is_some_and(|owed| !owed.after_release.is_empty()) {
            true => "; its afterRelease hooks are still owed",
            false => "",
        }
    }
}

/// The `afterRelease` hooks that must run before a lock is freed, with all that their Jobs need. It
/// is a copy, since the OSUpgrade may be edited or deleted meanwhile. The Node's annotation has one
/// too, from which a lost lock is rebuilt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwedHooks {
    /// Tells this turn of the node from all others. The names of its Jobs are made from it.
    pub turn: String,
    pub upgrade: String,
    pub version: String,
    pub after_release: Vec<Hook>,
}

impl OwedHooks {
    /// The most that can be owed: a full list, and another from a turn that this one took over.
    pub(crate) const MOST: usize = 16;

    /// Whether the controller can have written this. A kubelet may edit its own Node's annotations.
    pub(crate) fn is_well_formed(&self) -> bool {
        let is_name = |text: &String, limit: usize| {
            let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
            text.len() <= limit
                && text.starts_with(char::is_alphanumeric)
                && text.chars().all(is_allowed)
        };
        let names = self
            .after_release
            .iter()
            .flat_map(|hook| [&hook.name, &hook.cron_job_ref.namespace, &hook.cron_job_ref.name]);
        self.after_release.len() <= Self::MOST
            && names.chain([&self.turn]).all(|name| is_name(name, 63))
            && is_name(&self.upgrade, 253)
            && self.version.parse::<Version>().is_ok()
    }
}

/// A hook that has begun. Whoever leads creates its Job, and waits for that to end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunningHook {
    pub point: HookPoint,
    pub hook: Hook,
    pub job: String,
    /// When the Job was first seen, or until then when the hook began. The timeout counts from here.
    pub since: Timestamp,
    /// Whether the Job has been seen. If it is missing after that, it is not created again.
    pub was_seen: bool,
}

impl RunningHook {
    pub fn job_ref(&self) -> JobRef {
        JobRef { namespace: self.hook.cron_job_ref.namespace.clone(), name: self.job.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookPoint {
    BeforeDrain,
    AfterReboot,
    AfterRelease,
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BeforeDrain => "beforeDrain",
            Self::AfterReboot => "afterReboot",
            Self::AfterRelease => "afterRelease",
        })
    }
}

/// How a node's turn ended. An `afterRelease` hook gets it as `OSUPGRADE_OUTCOME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TurnOutcome {
    Completed,
    Failed,
    /// It was put back in service without a reboot, as for a pause.
    Withdrawn,
    /// Its Node was deleted, or it was skipped while it was not Ready.
    WrittenOff,
    /// The record of it was lost.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobRef {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What the API server last said about a hook's Job, to a read or a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobAnswer {
    pub at: Timestamp,
    pub state: JobState,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JobState {
    Missing,
    Found(Job),
    /// It could not be read or created. `is_final` says that trying again will not help.
    Refused {
        why: String,
        is_final: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Job {
    /// `None` while it runs. `Err` is why it failed.
    pub result: Option<Result<(), String>>,
    pub finished: Option<Timestamp>,
    /// Whether it has `ttlSecondsAfterFinished`, which the controller sets once it has read the result.
    /// It is also true if the API server has just refused that.
    pub expires: bool,
}

/// Whether the controller could read a hook's CronJob. `Err` says why not, and what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CronJobAnswer {
    pub at: Timestamp,
    pub found: Result<(), String>,
}
