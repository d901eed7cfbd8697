//! Takes each locked node one step further, from its lock to its release.
//!
//! Each step is a file with a function `step`, which looks at a [`LockedNode`] and returns what it
//! wants in a [`StepResult`]. A plan runs one step for each node, and the same step runs again in the
//! next plan until it asks for a transition. [`step`] below is the table of which one runs when.

mod cordon;
mod deleted_node;
mod drain;
mod hook_job;
mod hooks;
mod lock;
mod locked_node;
mod post_boot;
mod pre_drain;
mod reboot;
mod release;
mod step_result;
mod verify;
mod volumes;

use std::collections::HashMap;

use self::hook_job::HookJob;
use self::locked_node::{LockedNode, Owner};
use self::step_result::{StepResult, Transition};
use super::decisions::Decisions;
use super::write;
use crate::rollout::{Blocker, RolloutState, names};
use crate::snapshot::{HookPoint, LockStep, Needs, NodeProgress, RunningHook};

/// `Err` is for a step that has to have something read before it can decide.
fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    if let Some(running) = &node.lock.hooks.running {
        return run_hook(node, running);
    }
    match node.lock.step {
        LockStep::Locked if !node.is_annotated() => lock::step(node),
        LockStep::Locked if !verify::is_done(node) => before_reboot(node, verify::step),
        LockStep::Locked if !cordon::is_done(node) => before_reboot(node, cordon::step),
        LockStep::Locked | LockStep::Cordoned => before_reboot(node, pre_drain::step),
        LockStep::Draining => before_reboot(node, drain::step),
        LockStep::Rebooting => reboot::step(node),
        LockStep::PostBoot => post_boot::step(node),
        LockStep::Releasing | LockStep::Withdrawing => release::step(node),
    }
}

fn run_hook<'a>(node: &LockedNode<'a>, running: &'a RunningHook) -> Result<StepResult<'a>, Needs> {
    let LockedNode { cluster, now, lock, .. } = *node;
    let to_fail = node.progress.map(|progress| (node.node, progress));
    let result = HookJob { cluster, now, lock, running, node: to_fail }.step()?;
    Ok(match node.owner.filter(|_| running.point == HookPoint::BeforeDrain) {
        Some(owner) => result.watching_catalog(owner.rollout.upgrade, now),
        None => result,
    })
}

/// What all steps before the reboot share: they run only while the reboot is still wanted.
fn before_reboot<'a>(
    node: &LockedNode<'a>,
    step: fn(&LockedNode<'a>, Owner<'a>) -> Result<StepResult<'a>, Needs>,
) -> Result<StepResult<'a>, Needs> {
    if node.progress.is_some_and(|p| p.spec.hold_at.is_none() || p.has_attempted()) {
        return node.goto(LockStep::Rebooting);
    }
    let Some(owner) = node.owner_wanting_reboot() else { return node.goto(LockStep::Withdrawing) };
    if owner.rollout.stop == Some(Blocker::CatalogLoading) {
        // The catalog may turn out to block this version.
        return Ok(StepResult::default());
    }
    if node.lock.step != LockStep::Locked && !cordon::is_done(node) {
        // Someone has lifted the cordon, and new pods may have come. The drain starts over.
        return node.goto(LockStep::Locked);
    }
    Ok(step(node, owner)?.watching_catalog(owner.rollout.upgrade, node.now))
}

pub(super) fn advance_all<'a>(decisions: &mut Decisions<'a>, rollouts: &'a [RolloutState<'a>]) {
    let (cluster, now) = (decisions.cluster, decisions.now);
    if cluster.locks.by_node.is_empty() {
        return;
    }
    let by_uid: HashMap<&str, &NodeProgress> =
        cluster.progresses.values().map(|progress| (progress.uid.as_str(), progress)).collect();
    for (uid, lock) in &cluster.locks.by_node {
        let progress = by_uid.get(lock.progress_uid.as_str()).copied();
        let result = match cluster.node(&lock.node, uid) {
            Some(node) => {
                let node = LockedNode::new(cluster, rollouts, lock, node, progress, now);
                record_nonce(decisions, &node);
                step(&node)
            }
            None => deleted_node::step(cluster, uid, lock, progress, now),
        };
        match result {
            Ok(result) => apply(decisions, uid, result),
            Err(needs) => decisions.need(needs),
        }
    }
}

/// An admin may change `retryNonce` for other nodes while this one is locked, when its
/// OSUpgradeProgress cannot be written. The lock records the new nonce, or it would look like a
/// request to retry a failure that this node has later.
fn record_nonce(decisions: &mut Decisions<'_>, node: &LockedNode<'_>) {
    let Some(owner) = node.owner.filter(|o| o.rollout.upgrade.undecodable.is_none()) else {
        return;
    };
    let nonce = &owner.rollout.spec.retry_nonce;
    if owner.node.has_seen_nonce(nonce) || owner.progress.failure().is_some() {
        return;
    }
    match node.fresh() {
        Ok(fresh) => {
            let lock = decisions.locks.entry(fresh.uid.clone());
            lock.and_modify(|lock| lock.nonce = Some(names::digest(nonce)));
        }
        Err(needs) => decisions.need(needs),
    }
}

fn apply(decisions: &mut Decisions<'_>, uid: &str, result: StepResult<'_>) {
    let StepResult { needs, writes, wait, transition, recheck } = result;
    decisions.need(needs);
    writes.into_iter().for_each(|write| decisions.write(write));
    recheck.into_iter().for_each(|at| decisions.recheck_at(at));
    decisions.waits.extend(wait.map(|wait| (uid.into(), wait)));
    let (now, Some(lock)) = (decisions.now, decisions.locks.get_mut(uid)) else { return };
    match transition {
        None => {}
        Some(Transition::Goto(_, step) | Transition::Advance(step)) => {
            // The node served until its cordon, so its time out of service counts from there.
            let started = if lock.step == LockStep::Locked { now } else { lock.started };
            (lock.step, lock.since, lock.started) = (step, now, started);
        }
        Some(Transition::Hooks(hooks)) => {
            // The time that hooks take does not count against the node's `progressDeadline`.
            let since = if lock.step == LockStep::PostBoot { now } else { lock.since };
            (lock.hooks, lock.since) = (*hooks, since);
        }
        Some(Transition::MarkDeleted(_)) => lock.deleted_since = Some(now),
        Some(Transition::Fail(fresh, progress, why)) => {
            decisions.write(write::abort(fresh, progress, why));
        }
        Some(Transition::Unlock(fresh)) => drop(decisions.locks.remove(&fresh.uid)),
        Some(Transition::WriteOff(gone)) => drop(decisions.locks.remove(gone.uid())),
    }
}
