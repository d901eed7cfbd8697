//! Checks that every hook's CronJob can be read before a node is locked. A misspelled `afterRelease`
//! hook would otherwise be found only after `beforeDrain` has changed something.

use std::time::Duration;

use super::choose::NotNow;
use super::decisions::Decisions;
use crate::rollout::{Blocker, RolloutState};
use crate::snapshot::{HookPoint, Needs, Query, after};

/// How long an answer is believed.
const LASTS: Duration = Duration::from_secs(5);

pub(super) fn require_all(
    decisions: &mut Decisions<'_>,
    rollout: &RolloutState<'_>,
) -> Result<(), NotNow> {
    let (cluster, now, hooks) = (decisions.cluster, decisions.now, &rollout.spec.hooks);
    let lists = [
        (HookPoint::BeforeDrain, &hooks.before_drain),
        (HookPoint::AfterReboot, &hooks.after_reboot),
        (HookPoint::AfterRelease, &hooks.after_release),
    ];
    let all = lists.into_iter().flat_map(|(point, list)| list.iter().map(move |h| (point, h)));
    let answers = Needs::all(all.map(|(point, hook)| {
        let answer = cluster.cron_jobs.get(&hook.cron_job_ref).filter(|a| now < after(a.at, LASTS));
        Ok((point, hook, answer.ok_or_else(|| Query::CronJob(hook.cron_job_ref.clone()))?))
    }))?;
    for (point, hook, answer) in answers {
        if let Err(why) = answer.found.clone() {
            decisions.recheck_at(after(answer.at, LASTS));
            return Err(Blocker::Hook { point, name: hook.name.clone(), why }.into());
        }
    }
    Ok(())
}
