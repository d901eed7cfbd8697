//! Takes away what no upgrade wants any more: children, marks, taints and finalizers.

use std::collections::{HashMap, HashSet};

use super::draft::Draft;
use super::member;
use super::roster::Roster;
use super::{Action, marks, steering};
use crate::fleet::{Child, FINALIZER, Node, Step};

pub(super) fn sweep(draft: &mut Draft<'_>, rosters: &[Roster<'_>], batch: usize) {
    let fleet = draft.fleet;
    let by_uid: HashMap<&str, &Roster<'_>> =
        rosters.iter().map(|r| (r.upgrade.uid.as_str(), r)).collect();
    let (mut parents, mut discards) = (HashSet::new(), batch);
    for child in fleet.children.values() {
        let roster = child.owner.as_deref().and_then(|owner| by_uid.get(owner).copied());
        if roster.is_some() || child.has_finalizer() {
            parents.extend(child.owner.as_deref());
            sweep_child(draft, child, roster, &mut discards);
        }
    }

    let mut strays = steering::steer(draft, rosters, batch);
    for node in fleet.nodes.values().filter(|node| marks::any(&node.marks)) {
        if !fleet.ledger.claims.contains_key(&node.uid) {
            strays = true;
            adopt(draft, node, None, Step::Withdrawing);
        }
    }

    for upgrade in fleet.upgrades.values() {
        let present = upgrade.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        let has_remains = strays
            || parents.contains(upgrade.uid.as_str())
            || fleet.ledger.claims.values().any(|claim| claim.upgrade == upgrade.name);
        let wanted = !upgrade.deleting || (present && has_remains);
        if wanted != present {
            let (name, revision) = (upgrade.name.clone(), upgrade.revision.clone());
            draft.act(Action::SetUpgradeFinalizer { name, revision, present: wanted });
        }
    }
}

fn sweep_child(
    draft: &mut Draft<'_>,
    child: &Child,
    roster: Option<&Roster<'_>>,
    discards: &mut usize,
) {
    let (fleet, spec) = (draft.fleet, &child.spec);
    let Some(node) = fleet.nodes.get(&spec.node_name).filter(|node| node.uid == spec.node_uid)
    else {
        if draft.is_live(&spec.node_name) {
            draft.discard(child);
        }
        return;
    };
    let claim = fleet.ledger.claims.get(&node.uid);
    if claim.is_some_and(|claim| claim.child_uid == child.uid) {
        return;
    }
    if child.rebooting || spec.hold_at.is_none() {
        // The ledger was lost, or someone lifted the hold by hand.
        if claim.is_none() {
            adopt(draft, node, Some(child), Step::Rebooting);
        }
        return;
    }
    let is_wanted = |roster: &Roster<'_>| {
        // A failed child outlives deselection, or its node would be tried again on its return.
        let is_kept = || {
            member::failure(child).is_some() || child.notes.generation > roster.upgrade.generation
        };
        !roster.upgrade.deleting && (roster.member(node).is_some_and(|m| m.is_owned()) || is_kept())
    };
    if child.deleting || roster.is_some_and(|roster| !is_wanted(roster)) {
        // One that only others hold takes no write, and must not keep the rest waiting.
        if *discards > 0 && (!child.deleting || child.has_finalizer()) {
            *discards -= 1;
            draft.discard(child);
        }
    } else if child.owner.is_none() {
        // Orphaned on purpose, by `kubectl delete --cascade=orphan`.
        let (name, revision) = (child.name.clone(), child.revision.clone());
        draft.act(Action::RemoveChildFinalizer { name, revision });
    }
}

/// Gives a claim to a node that should have one, so that it is released like any other.
fn adopt(draft: &mut Draft<'_>, node: &Node, child: Option<&Child>, step: Step) {
    if !draft.claims.contains_key(&node.uid) && draft.is_live(&node.name) {
        let claim = draft.claim(node, child, step);
        if let Some(child) = child.filter(|child| child.rebooting) {
            claim.boot_id.clone_from(&child.boot_id);
        }
    }
}
