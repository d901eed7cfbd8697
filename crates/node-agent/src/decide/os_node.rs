//! The status of this node's OSNode.
//!
//! An upgrade changes it twice: when the idle slot is taken for the new image, and when the attempt
//! has ended. Nothing in it may change in between, since every node of a fleet pays for each write.

use std::net::SocketAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use osupgrade_api::{
    IdleSlot, IdleSlotState, OSNode, OSNodeSpec, OSNodeStatus, OSUpgradeProgress,
    OSUpgradeProgressStatus, Phase,
    condition::{self, Statement, UPGRADEABLE},
};
use osupgrade_catalog::Version;

use super::{
    FAULT_GRACE,
    history::{self, Versions},
    host_view::SlotsView,
    progress::NodeProgress,
    snapshot::{Now, Snapshot},
    step::Step,
};
use crate::failure::Failure;

/// What an OSNode says of the host that costs too much to read in every pass.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// The kind of bootloader, if one is configured.
    pub bootloader: &'static str,
    /// What `doctor` finds that stops an upgrade.
    pub obstacles: Vec<Failure>,
    /// From the idle slot's os-release. It is read only if the slot is good or staged.
    pub idle_version: Option<Version>,
}

/// An OSNode with no status, which the garbage collector deletes with its Node.
pub fn new_os_node(name: &str, node_uid: &str) -> OSNode {
    let mut object = OSNode::new(name, OSNodeSpec {});
    // `blockOwnerDeletion` stays unset, since it would take the right to update Nodes' finalizers.
    object.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: name.into(),
        uid: node_uid.into(),
        ..Default::default()
    }]);
    object
}

/// Whether to bring the status up to date now. `steps` are those that the agent is about to take.
///
/// The status stands still during a trial, so it never shows a version that the node may yet leave.
pub fn os_node_is_due(
    seen: &Snapshot,
    steps: &[Step],
    last: Option<&OSNodeStatus>,
    now: Now,
) -> bool {
    let is_rebooting = objects_after(seen, steps).iter().any(|object| object.is_rebooting());
    let may_pass = seen.memory.fault_age(now.uptime).is_some_and(|age| age < FAULT_GRACE);
    seen.progresses.is_some() && !may_pass && (!is_rebooting || last.is_none())
}

/// The status that follows `last`. Write it before taking `steps`: an attempt is then in the
/// history by the time that anyone hears of its end, and deletes its OSUpgradeProgress.
pub fn os_node_status(
    seen: &Snapshot,
    steps: &[Step],
    inspection: &Inspection,
    peer_address: Option<SocketAddr>,
    last: Option<&OSNodeStatus>,
    now: Now,
) -> OSNodeStatus {
    let last = last.cloned().unwrap_or_default();
    let (slots, running) = (seen.host.slots.as_ref().ok(), seen.host.version.as_ref().ok());

    let mut conditions = last.conditions;
    condition::set(&mut conditions, UPGRADEABLE, upgradeable(inspection), None, now.wall);

    let objects = objects_after(seen, steps);
    let last_shown = last.version.parse().ok();
    let in_idle_slot = inspection.idle_version.as_ref();
    let previous = in_idle_slot.filter(|_| slots.is_some_and(SlotsView::can_switch));
    let versions = Versions { running, previous: previous.or(last_shown.as_ref()) };
    OSNodeStatus {
        version: shorten(running.map_or("", Version::as_str), OSNodeStatus::MAX_WORD),
        slot: slots.map(|slots| slots.boot.slot.to_string()).unwrap_or_default(),
        idle_slot: slots
            .map(|slots| idle_slot(slots, &objects, in_idle_slot, last.idle_slot.as_ref())),
        bootloader: inspection.bootloader.into(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        peer_address: peer_address.map(|address| address.to_string()).unwrap_or_default(),
        conditions,
        history: history::with_attempts(&last.history, &objects, &versions),
    }
}

/// The node's OSUpgradeProgresses, oldest first, each with the status that is about to be written.
///
/// A status that begins a new attempt is left out. Its start time is not stored yet, so after a
/// kill the same attempt would come again with another. And it replaces an attempt that has ended.
fn objects_after<'a>(seen: &'a Snapshot, steps: &'a [Step]) -> Vec<&'a OSUpgradeProgress> {
    let identity = |object: &'a OSUpgradeProgress| {
        let status = object.status.as_ref();
        let attempt = status.map(|s| (&s.started_time, &s.observed_target_version));
        (&object.metadata.name, attempt)
    };
    let after = |NodeProgress { object, .. }: &'a NodeProgress| {
        let planned = steps.iter().find_map(|step| match step {
            Step::WriteStatus(planned) if identity(planned) == identity(object) => Some(&**planned),
            _ => None,
        });
        planned.unwrap_or(object)
    };
    let mut objects: Vec<_> = seen.own_progresses().into_iter().map(after).collect();
    objects.sort_by_key(|&object| (&object.metadata.creation_timestamp, &object.metadata.name));
    objects
}

/// A slot is `Staged` from the start of its download, which saves a write when that has ended.
fn idle_slot(
    slots: &SlotsView,
    objects: &[&OSUpgradeProgress],
    os_release: Option<&Version>,
    last: Option<&IdleSlot>,
) -> IdleSlot {
    let slot =
        |state, version| IdleSlot { state, version: shorten(version, OSNodeStatus::MAX_WORD) };
    let os_release = os_release.map_or("", Version::as_str);
    if slots.can_switch() {
        return slot(IdleSlotState::Bootable, os_release);
    }
    let last_staged = last.filter(|last| last.state == IdleSlotState::Staged);
    let mut statuses = objects.iter().filter_map(|object| object.status.as_ref());
    let has_the_slot = |status: &&OSUpgradeProgressStatus| match (&slots.staged, status.phase) {
        (_, phase) if phase.is_finished() => false,
        (Some(image), _) => status.observed_checksum.parse() == Ok(image.checksum),
        // A download that waits to be tried again keeps the slot.
        (None, Phase::Pending) => {
            last_staged.is_some_and(|last| last.version == status.observed_target_version)
        }
        (None, _) => true,
    };
    match (statuses.find(has_the_slot), &slots.staged) {
        (Some(status), _) => slot(IdleSlotState::Staged, &status.observed_target_version),
        (None, Some(_)) => slot(IdleSlotState::Staged, os_release),
        (None, None) => slot(IdleSlotState::Disabled, ""),
    }
}

fn upgradeable(inspection: &Inspection) -> Statement {
    let Some(first) = inspection.obstacles.first() else {
        return Statement::new(true, "AsExpected", "");
    };
    let messages: Vec<_> = inspection.obstacles.iter().map(|found| &*found.message).collect();
    let message = shorten(&messages.join(". Also, "), OSNodeStatus::MAX_MESSAGE);
    Statement::new(false, first.reason.to_string(), message)
}

/// The first `limit` characters. The API server would refuse the whole status for a longer text.
pub(super) fn shorten(text: &str, limit: usize) -> String {
    text.chars().take(limit).collect()
}
