//! Says which hook begins when. `hook_job.rs` then runs it.

use jiff::Timestamp;
use osupgrade_api::{Hook, Phase, reason};

use super::locked_node::{LockedNode, Owner};
use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::rollout::names;
use crate::snapshot::{
    ClusterSnapshot, HookPoint, HookState, JobState, LockStep, Needs, NodeLock, NodeProgress,
    OwedHooks, RunningHook, TurnOutcome,
};

/// First the lock, and then the Node's annotation, record what will be owed. Only then does a hook
/// begin. `None` once all have passed.
pub(super) fn before_drain<'a>(
    node: &LockedNode<'a>,
    owner: Owner<'a>,
) -> Result<Option<StepResult<'a>>, Needs> {
    let (lock, hooks) = (node.lock, &owner.rollout.spec.hooks);
    if hooks.is_empty() {
        return Ok(None);
    }
    if lock.step == LockStep::Locked {
        return Ok(Some(Transition::Advance(LockStep::Cordoned).into()));
    }
    if !is_own_turn(lock) {
        let state = HookState { owed: Some(owed(lock, owner)), ..lock.hooks.clone() };
        return Ok(Some(state.into()));
    }
    if node.node.managed.lock.as_ref().is_none_or(|annotation| annotation.owed != lock.hooks.owed) {
        return Ok(Some(write::annotate_owed_hooks(node.fresh()?, lock).into()));
    }
    let next = pending(lock, HookPoint::BeforeDrain, &hooks.before_drain, node.now).next();
    Ok(next.map(|running| begin(running, lock.hooks.clone())))
}

/// For a node that is healthy after its reboot. `None` once it may be released.
pub(super) fn after_reboot<'a>(node: &LockedNode<'a>) -> Result<Option<StepResult<'a>>, Needs> {
    let (lock, Some(owner @ Owner { rollout, progress, .. })) = (node.lock, node.owner) else {
        return Ok(None);
    };
    if rollout.upgrade.undecodable.is_some() && lock.hooks.owed.is_some() {
        return Ok(Some(StepResult::waiting("its hooks are in a spec that cannot be read")));
    }
    let hooks = &rollout.spec.hooks.after_reboot;
    let next = pending(lock, HookPoint::AfterReboot, hooks, node.now).next();
    let Some(next) = next.filter(|_| has_arrived(lock, progress)) else { return Ok(None) };
    node.fresh()?;
    Ok(Some(match lock.hooks.owed {
        Some(_) => begin(next, lock.hooks.clone()),
        // The hooks were added to the spec after this node's drain began.
        None => HookState { owed: Some(owed(lock, owner)), ..lock.hooks.clone() }.into(),
    }))
}

/// Whether the node's reboot ended on the new system. Its OSUpgradeProgress may have been given
/// another target since, and then only its running version tells.
pub(super) fn has_arrived(lock: &NodeLock, progress: &NodeProgress) -> bool {
    let version = lock.hooks.owed.as_ref().and_then(|owed| owed.version.parse().ok());
    let runs_it = version.is_some() && version == progress.current_version;
    progress.failure().is_none() && (runs_it || progress.phase() == Some(Phase::Completed))
}

/// A node whose `afterReboot` hook has failed stays cordoned, since it may not be fit for pods. `None`
/// for any other, and once no rollout has the node any more.
pub(super) fn hold_after_failure<'a>(
    node: &LockedNode<'a>,
) -> Result<Option<StepResult<'a>>, Needs> {
    let Some(Owner { progress, .. }) = node.owner.filter(|_| node.lock.hooks.failed_after_reboot)
    else {
        return Ok(None);
    };
    if progress.phase() == Some(Phase::Completed) && progress.failure().is_none() {
        // It has been retried, and the hooks run again.
        node.fresh()?;
        let retries = Some(node.lock.hooks.retries.unwrap_or_default() + 1);
        let state = HookState { failed_after_reboot: false, retries, ..node.lock.hooks.clone() };
        return Ok(Some(state.into()));
    }
    let message = "it stays cordoned, since an afterReboot hook failed; change spec.retryNonce to \
                   run the hooks again, roll back, or label it osupgrade.dev/skip to release it";
    Ok(Some(StepResult::blocked(reason::HOOK_FAILED, message.into())))
}

/// Begins the next `afterRelease` hook that the lock owes. `None` once each has been tried.
pub(super) fn after_release<'a>(
    cluster: &ClusterSnapshot,
    lock: &NodeLock,
    outcome: TurnOutcome,
    now: Timestamp,
) -> Result<Option<StepResult<'a>>, Needs> {
    let Some(next) = next_after_release(lock, now) else { return Ok(None) };
    if let Some(running) = left_running(cluster, lock, now)? {
        return Ok(Some(begin(running, lock.hooks.clone())));
    }
    let outcome = lock.hooks.outcome.or(Some(outcome));
    Ok(Some(begin(next, HookState { outcome, ..lock.hooks.clone() })))
}

pub(super) fn next_after_release(lock: &NodeLock, now: Timestamp) -> Option<RunningHook> {
    let owed = &lock.hooks.owed.as_ref()?.after_release;
    pending(lock, HookPoint::AfterRelease, owed, now).next()
}

/// A lock that was lost and rebuilt does not know which `beforeDrain` hook was running. This finds
/// its Job, which has no time to live until the controller has seen it end.
fn left_running(
    cluster: &ClusterSnapshot,
    lock: &NodeLock,
    now: Timestamp,
) -> Result<Option<RunningHook>, Needs> {
    let is_due = !is_own_turn(lock) && lock.hooks.outcome.is_none();
    let upgrade = cluster.upgrades.get(&lock.upgrade).filter(|_| is_due);
    let hooks = upgrade.map_or(&[][..], |upgrade| &upgrade.spec.hooks.before_drain);
    let found = Needs::all(pending(lock, HookPoint::BeforeDrain, hooks, now).map(|running| {
        let (state, _) = cluster.job(&running.job_ref(), now, now)?;
        let is_unread = matches!(state, JobState::Found(job) if !job.expires);
        Ok(is_unread.then_some(RunningHook { was_seen: true, ..running }))
    }))?;
    Ok(found.into_iter().flatten().next())
}

fn turn(lock: &NodeLock) -> String {
    names::digest(&format!("{}/{}", lock.id, lock.progress_uid))
}

/// False if the lock owes nothing yet, or only what it took over from an earlier lock on the node.
fn is_own_turn(lock: &NodeLock) -> bool {
    lock.hooks.owed.as_ref().is_some_and(|owed| owed.turn == turn(lock))
}

/// The spec's `afterRelease` hooks, and any others that an earlier lock on the node still owed.
fn owed(lock: &NodeLock, Owner { rollout, progress, .. }: Owner<'_>) -> OwedHooks {
    let own = &rollout.spec.hooks.after_release;
    let earlier = lock.hooks.owed.iter().flat_map(|owed| &owed.after_release);
    let is_same = |a: &Hook, b: &Hook| (&a.name, &a.cron_job_ref) == (&b.name, &b.cron_job_ref);
    let earlier = earlier.filter(|earlier| !own.iter().any(|hook| is_same(hook, earlier)));
    OwedHooks {
        turn: turn(lock),
        upgrade: lock.upgrade.clone(),
        version: progress.spec.target_version.clone(),
        after_release: own.iter().chain(earlier).take(OwedHooks::MOST).cloned().collect(),
    }
}

/// Those of `hooks` that have not run in this turn, each as it would begin `now`.
fn pending(
    lock: &NodeLock,
    point: HookPoint,
    hooks: &[Hook],
    now: Timestamp,
) -> impl Iterator<Item = RunningHook> {
    let turn = lock.hooks.owed.as_ref().map_or("", |owed| &owed.turn);
    let retries = lock.hooks.retries.filter(|_| point == HookPoint::AfterReboot);
    let all = hooks.iter().map(move |hook| {
        let run = format!("{turn}/{point}/{}/{}", retries.unwrap_or_default(), hook.cron_job_ref);
        let job = names::job_name(&hook.name, &lock.node, &run);
        RunningHook { point, hook: hook.clone(), job, since: now, was_seen: false }
    });
    all.filter(|running| !lock.hooks.ended.contains(&running.job))
}

fn begin<'a>(running: RunningHook, state: HookState) -> StepResult<'a> {
    HookState { running: Some(running), ..state }.into()
}
