//! Every write that the planner can ask for. One that rests on more than the object it changes takes
//! a [`Fresh`], [`Seen`] or [`Gone`], so it does not compile until the caller has had that read.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use osupgrade_api::{Abort, Hold, ImageRef, OSUpgradeProgressSpec, RollbackStatus};

use super::action::{Action, NewJob};
use super::node_fields;
use crate::rollout::names;
use crate::snapshot::{
    ClusterSnapshot, ControllerState, Fresh, FreshLock, Gone, ImageUrls, JobRef, ManagedNodeFields,
    Node, NodeLock, NodeProgress, Origin, OwedHooks, Pod, ReadyPod, ReasonAndMessage, RunningHook,
    Seen, Upgrade,
};

/// An [`Action`] that was made in this file. It is empty if the object is already as wanted.
#[must_use]
pub(super) struct Write(Option<Action>);

impl Write {
    pub(super) fn is_needed(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn into_action(self) -> Option<Action> {
        self.0
    }
}

// Nodes

pub(super) fn annotate(node: Fresh<'_>, lock: &NodeLock) -> Write {
    patch_node(&node, node_fields::annotated(&node.managed, lock))
}

pub(super) fn cordon(cluster: &ClusterSnapshot, node: Fresh<'_>, lock: Seen<'_>) -> Write {
    patch_node(&node, node_fields::cordoned(cluster, &node.managed, &lock))
}

/// Copies into the Node's annotation the hooks that the lock owes.
pub(super) fn annotate_owed_hooks(node: Fresh<'_>, lock: &NodeLock) -> Write {
    patch_node(&node, node_fields::owing(node_fields::annotated(&node.managed, lock), lock))
}

/// Puts the Node back in service, and leaves only the annotation with the hooks that are owed.
pub(super) fn uncordon(node: Fresh<'_>, lock: &NodeLock) -> Write {
    patch_node(&node, node_fields::owing(node_fields::restored(&node.managed, lock), lock))
}

/// Takes off all that the controller put on the Node.
pub(super) fn restore(node: Fresh<'_>, lock: &NodeLock) -> Write {
    patch_node(&node, node_fields::restored(&node.managed, lock))
}

/// Once an admin has lifted our cordon, a later cordon is theirs, and must outlive the release.
pub(super) fn disown_lifted_cordon(node: &Node) -> Write {
    let cordoned_by = node.managed.cordoned_by.clone().filter(|_| node.managed.unschedulable);
    patch_node(node, ManagedNodeFields { cordoned_by, ..node.managed.clone() })
}

pub(super) fn set_outdated_taint(node: &Node, outdated: bool) -> Write {
    patch_node(node, ManagedNodeFields { outdated, ..node.managed.clone() })
}

fn patch_node(node: &Node, fields: ManagedNodeFields) -> Write {
    let (name, resource_version) = (node.name.clone(), node.resource_version.clone());
    Write((fields != node.managed).then_some(Action::PatchNode { name, resource_version, fields }))
}

// OSUpgradeProgresses

pub(super) fn create_progress(
    upgrade: &Upgrade,
    node: &Node,
    spec: OSUpgradeProgressSpec,
    state: ControllerState,
) -> Write {
    let (name, owner) = (names::progress_name(upgrade, node), upgrade.uid.clone());
    Write(Some(Action::CreateProgress { name, owner, spec, state }))
}

/// Makes the agent start over with this spec. It is held before the download, whatever `spec` says.
pub(super) fn restart(
    progress: &NodeProgress,
    spec: OSUpgradeProgressSpec,
    state: ControllerState,
) -> Write {
    update(progress, OSUpgradeProgressSpec { hold_at: Some(Hold::Download), ..spec }, state)
}

/// Changes only the controller's annotation, which the agent does not read.
pub(super) fn remember(progress: &NodeProgress, state: ControllerState) -> Write {
    update(progress, progress.spec.clone(), state)
}

/// Starts or ends a soak, on the word of a Node that is known to be current.
pub(super) fn record_soak(
    _node: Fresh<'_>,
    progress: &NodeProgress,
    state: ControllerState,
) -> Write {
    remember(progress, state)
}

/// Replaces the image with the same one, less the credentials in its URLs.
pub(super) fn redact_image(progress: &NodeProgress, image: ImageRef) -> Write {
    let spec = OSUpgradeProgressSpec { image: Some(image), ..progress.spec.clone() };
    update(progress, spec, progress.state.clone())
}

pub(super) fn request_read_back(progress: &NodeProgress, lock: &NodeLock) -> Write {
    let spec = OSUpgradeProgressSpec { verify_nonce: lock.id.clone(), ..progress.spec.clone() };
    update(progress, spec, progress.state.clone())
}

pub(super) fn allow_download(progress: &NodeProgress, peers: &[SocketAddr]) -> Write {
    let (hold_at, peers) = (Some(Hold::Reboot), peers.iter().map(ToString::to_string).collect());
    let spec = OSUpgradeProgressSpec { hold_at, peers, ..progress.spec.clone() };
    update(progress, spec, progress.state.clone())
}

/// Removes `holdAt`, and records what the node runs and what is `ready` now. For a control-plane node,
/// `_control_plane` has all such nodes.
pub(super) fn allow_reboot(
    node: Fresh<'_>,
    _control_plane: &[Fresh<'_>],
    progress: &NodeProgress,
    ready: Vec<ReadyPod>,
) -> Write {
    let spec = OSUpgradeProgressSpec { hold_at: None, ..progress.spec.clone() };
    let mut state = ControllerState { ready_before_reboot: Some(ready), ..progress.state.clone() };
    if !state.is_way_back {
        let kubelet_minor = node.kubelet.map(|kubelet| kubelet.minor);
        state.came_from =
            progress.current_version.clone().map(|version| Origin { version, kubelet_minor });
    }
    update(progress, spec, state)
}

/// Puts `holdAt` back at the end of a node's turn.
pub(super) fn forbid_reboot(
    _node: Fresh<'_>,
    progress: &NodeProgress,
    state: ControllerState,
) -> Write {
    update(progress, held(progress), state)
}

/// Fails the node, and holds its agent in the same write.
pub(super) fn abort(_node: Fresh<'_>, progress: &NodeProgress, why: ReasonAndMessage) -> Write {
    let abort = Some(Abort { reason: why.reason.into(), message: why.message });
    update(progress, OSUpgradeProgressSpec { abort, ..held(progress) }, progress.state.clone())
}

/// Removes an OSUpgradeProgress whose agent is held. One in mid-reboot is left alone.
pub(super) fn remove(progress: &NodeProgress) -> Write {
    if progress.rebooting { Write(None) } else { next_step_of_removal(progress) }
}

/// Removes the OSUpgradeProgress of a node that will never report the end of its reboot.
pub(super) fn write_off(_node: Fresh<'_>, progress: &NodeProgress) -> Write {
    next_step_of_removal(progress)
}

pub(super) fn remove_with_its_node(_node: Gone<'_>, progress: &NodeProgress) -> Write {
    next_step_of_removal(progress)
}

fn remove_finalizer(progress: &NodeProgress) -> Write {
    let (name, resource_version) = (progress.name.clone(), progress.resource_version.clone());
    let action = Action::RemoveProgressFinalizer { name, resource_version };
    Write(progress.has_finalizer().then_some(action))
}

/// First the deletion, and in a later plan the finalizer.
fn next_step_of_removal(progress: &NodeProgress) -> Write {
    if progress.deleting {
        return remove_finalizer(progress);
    }
    let (name, resource_version) = (progress.name.clone(), progress.resource_version.clone());
    Write(Some(Action::DeleteProgress { name, resource_version }))
}

fn held(progress: &NodeProgress) -> OSUpgradeProgressSpec {
    let hold_at = progress.spec.hold_at.or(Some(Hold::Reboot));
    OSUpgradeProgressSpec { hold_at, ..progress.spec.clone() }
}

fn update(progress: &NodeProgress, spec: OSUpgradeProgressSpec, state: ControllerState) -> Write {
    let (name, resource_version) = (progress.name.clone(), progress.resource_version.clone());
    let differs = spec != progress.spec || state != progress.state;
    Write(differs.then_some(Action::UpdateProgress { name, resource_version, spec, state }))
}

// Other objects

pub(super) fn evict(node: &Node, pod: &Pod) -> Write {
    let (namespace, name, uid) = (pod.namespace.clone(), pod.name.clone(), pod.uid.clone());
    Write(Some(Action::Evict { node: node.name.clone(), namespace, name, uid }))
}

/// The lock has to be current, or an old leader could run a hook again after its Job has expired.
pub(super) fn create_job(lock: FreshLock<'_>, owed: &OwedHooks, running: &RunningHook) -> Write {
    Write(Some(Action::CreateJob(NewJob {
        job: running.job_ref(),
        hook: running.hook.clone(),
        node: lock.node.clone(),
        upgrade: owed.upgrade.clone(),
        version: owed.version.clone(),
        outcome: lock.hooks.outcome,
    })))
}

pub(super) fn expire_job(job: JobRef, ttl_seconds: i64, suspend: bool) -> Write {
    Write(Some(Action::ExpireJob { job, ttl_seconds, suspend }))
}

pub(super) fn store_image_urls(stored: &ImageUrls, by_key: BTreeMap<String, String>) -> Write {
    let urls = ImageUrls { resource_version: stored.resource_version.clone(), by_key };
    Write((urls != *stored).then_some(Action::WriteImageUrls(urls)))
}

/// `_failed` are the nodes whose failures it rests on. A stale cache could show one as overdue.
pub(super) fn begin_rollback(
    _failed: &[Fresh<'_>],
    upgrade: &Upgrade,
    decision: RollbackStatus,
) -> Write {
    set_rollback(upgrade, Some(decision))
}

pub(super) fn end_rollback(upgrade: &Upgrade) -> Write {
    set_rollback(upgrade, None)
}

fn set_rollback(upgrade: &Upgrade, rollback: Option<RollbackStatus>) -> Write {
    let (name, resource_version) = (upgrade.name.clone(), upgrade.resource_version.clone());
    Write(Some(Action::SetRollback { name, resource_version, rollback }))
}

pub(super) fn set_finalizer(upgrade: &Upgrade, present: bool) -> Write {
    let (name, resource_version) = (upgrade.name.clone(), upgrade.resource_version.clone());
    let action = Action::SetUpgradeFinalizer { name, resource_version, present };
    Write((present != upgrade.has_finalizer()).then_some(action))
}
