//! Gives each node a child for the current target, lets a few stage at a time, and times out the
//! ones that stall.

use osupgrade_api::{Hold, reason};

use super::assign::assign;
use super::draft::Draft;
use super::member::{Member, State};
use super::roster::Roster;
use crate::fleet::{Child, FINALIZER, Fleet, Step, Verdict};

pub(super) fn sync(draft: &mut Draft<'_>, roster: &Roster<'_>, mut batch: usize) {
    let upgrade = roster.upgrade;
    if upgrade.deleting || !upgrade.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        return;
    }
    let mut checked = Vec::new();
    let fleet = draft.fleet;
    for member in roster.members.iter().filter(|member| is_at_rest(fleet, roster, member)) {
        let child = member.child;
        let is_outdated =
            member.state == State::Unassigned || !member.has_seen(&roster.spec.retry_nonce);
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
