//! Gives each node a child for the current target, lets a few stage at a time, and times out the
//! ones that stall.

use osupgrade_api::{Hold, ImageRef, OSUpgradeProgressSpec, SourceRef, reason};
use osupgrade_catalog::Image;

use super::draft::Draft;
use super::member::{self, Member, State};
use super::roster::Roster;
use super::{Action, names};
use crate::fleet::{Child, FINALIZER, Fleet, Notes, Step, Verdict};

/// How many children one plan makes or assigns, so that a large fleet's status and drains keep moving.
const BATCH: usize = 256;

pub(super) fn sync(draft: &mut Draft<'_>, roster: &Roster<'_>) {
    let upgrade = roster.upgrade;
    if upgrade.deleting || !upgrade.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        return;
    }
    let (mut batch, mut checked) = (BATCH, Vec::new());
    let fleet = draft.fleet;
    for member in roster.members.iter().filter(|member| is_at_rest(fleet, roster, member)) {
        let child = member.child;
        let is_outdated = member.state == State::Unassigned
            || child.is_some_and(|child| child.notes.nonce != roster.spec.retry_nonce);
        match (child, roster.route.image(member.node)) {
            (_, Some(image)) if is_outdated => {
                if batch > 0 {
                    batch -= 1;
                    assign(draft, roster, member, image);
                }
            }
            (Some(child), _) if member.state == State::Checked => checked.push((member, child)),
            (Some(child), _) => watch(draft, roster, member, child),
            (None, _) => {}
        }
    }
    if roster.stop.is_none() {
        let staging = roster.members.iter().filter(|member| member.state == State::Staging).count();
        let room = (roster.spec.rollout.max_staging as usize).saturating_sub(staging);
        checked.sort_by_key(|(m, _)| (m.group, !m.node.is_control_plane(), roster.domain(m.node)));
        for (_, child) in checked.into_iter().take(room) {
            draft.hold(child, Some(Hold::Reboot));
        }
    }
}

/// Whether the child is ours to write: no claim is working on it, and its agent is held.
fn is_at_rest(fleet: &Fleet, roster: &Roster<'_>, member: &Member<'_>) -> bool {
    let Some(child) = member.child else { return member.is_owned() };
    let claim = fleet.ledger.claims.get(&member.node.uid).filter(|c| c.child_uid == child.uid);
    // A node that does not settle may be given another target, such as the way back.
    let is_free = claim.map_or(child.spec.hold_at.is_some(), |claim| claim.step == Step::Settling);
    member.is_owned()
        && is_free
        && !child.rebooting
        && !child.deleting
        && child.notes.generation <= roster.upgrade.generation
}

fn assign(draft: &mut Draft<'_>, roster: &Roster<'_>, member: &Member<'_>, image: &Image) {
    let upgrade = roster.upgrade;
    let spec = OSUpgradeProgressSpec {
        node_name: member.node.name.clone(),
        node_uid: member.node.uid.clone(),
        source_ref: SourceRef { name: upgrade.name.clone() },
        target_version: image.version.to_string(),
        image: Some(ImageRef {
            url: image.url.clone(),
            checksum: image.checksum.to_string(),
            size: image.size,
            signature: image.signature.clone().unwrap_or_default(),
            requires: image.requires.clone(),
        }),
        allow_downgrade: roster.allows_downgrade(),
        hold_at: Some(Hold::Download),
        abort: None,
        retry_nonce: upgrade.spec.retry_nonce.clone(),
    };
    let notes = Notes {
        generation: upgrade.generation,
        goal: roster.target.version.clone(),
        nonce: spec.retry_nonce.clone(),
        failure: member.earlier_failure(),
        released: None,
    };
    match member.child {
        Some(child) => reassign(draft, child, image, spec, notes),
        None => {
            let (name, owner) = (names::child_name(upgrade, member.node), upgrade.uid.clone());
            draft.act(Action::CreateChild { name, owner, spec, notes });
        }
    }
}

/// Starts a child over if it needs that. One that is doing well goes on undisturbed.
fn reassign(
    draft: &mut Draft<'_>,
    child: &Child,
    image: &Image,
    spec: OSUpgradeProgressSpec,
    notes: Notes,
) {
    let old = &child.spec;
    let failure = member::failure(child);
    let is_newer = failure.as_ref().is_some_and(|f| f.reason == reason::DOWNGRADE_NOT_ALLOWED);
    let is_retargeted = child.target.as_ref() != Some(&image.version);
    let is_retried = child.notes.nonce != notes.nonce
        && (failure.is_some() || (!child.is_finished() && old.image != spec.image));
    let is_reruled = old.allow_downgrade != spec.allow_downgrade
        && (is_newer || (old.allow_downgrade && !child.is_finished() && failure.is_none()));

    if is_retargeted || (is_retried && old.retry_nonce != spec.retry_nonce) {
        draft.write_child(child, spec, notes);
    } else if is_retried || is_reruled {
        // Its agent starts over only for another target or nonce, so it gets another child.
        draft.discard(child);
    } else {
        let Notes { failure, released, .. } = child.notes.clone();
        draft.write_child(child, old.clone(), Notes { failure, released, ..notes });
    }
}

/// Records the failures that only the controller can see.
fn watch(draft: &mut Draft<'_>, roster: &Roster<'_>, member: &Member<'_>, child: &Child) {
    let deadline = roster.spec.rollout.progress_deadline;
    let verdict = match member.state {
        State::Checking | State::Staging
            if draft.clock.has_elapsed(deadline.get(), child.progressed) =>
        {
            let message = format!("no progress for {deadline}: {}", member.last_word());
            Verdict::new(reason::PROGRESS_DEADLINE_EXCEEDED, message)
        }
        State::Soaking { .. } if !member.node.is_ready() => {
            Verdict::new(reason::SOAK_FAILED, "the node stopped being Ready during its soak")
        }
        _ => return,
    };
    if draft.is_live(&member.node.name) {
        draft.abort(child, verdict);
    }
}
