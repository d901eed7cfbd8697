//! What a Node carries while it is claimed. Whatever was there before is left as it was.

use crate::fleet::{Claim, ClaimMark, Marks, Shield};

pub(super) fn is_claimed(marks: &Marks, claim: &Claim) -> bool {
    marks.claim.as_ref().is_some_and(|mark| mark.id == claim.id)
}

/// Whether anything that goes with a claim is on the Node.
pub(super) fn any(marks: &Marks) -> bool {
    marks.claim.is_some() || marks.cordoned_by.is_some()
}

/// With the claim's mark, which by itself changes nothing for the node's pods.
pub(super) fn claimed(marks: &Marks, claim: &Claim) -> Marks {
    let added = marks.claim.as_ref().map(|mark| mark.added.clone()).unwrap_or_default();
    Marks { claim: Some(ClaimMark { id: claim.id.clone(), added }), ..marks.clone() }
}

/// Cordoned and shielded. A cluster's only node stays in its load balancers: no other could serve.
pub(super) fn cordoned(marks: &Marks, claim: &Claim, is_only_node: bool) -> Marks {
    let mut marks = marks.clone();
    if !marks.unschedulable {
        (marks.unschedulable, marks.cordoned_by) = (true, Some(claim.upgrade.clone()));
    }
    for shield in Shield::ALL {
        let wanted = !(is_only_node && shield == Shield::LoadBalancer);
        if wanted && marks.shields.insert(shield) {
            marks.claim.get_or_insert_default().added.insert(shield);
        }
    }
    marks
}

/// Once an admin has lifted our cordon, the next one is not ours.
pub(super) fn without_lifted_cordon(marks: &Marks) -> Marks {
    let cordoned_by = marks.cordoned_by.clone().filter(|_| marks.unschedulable);
    Marks { cordoned_by, ..marks.clone() }
}

pub(super) fn released(marks: &Marks) -> Marks {
    let added = marks.claim.as_ref().map(|mark| mark.added.clone()).unwrap_or_default();
    Marks {
        claim: None,
        unschedulable: marks.unschedulable && marks.cordoned_by.is_none(),
        cordoned_by: None,
        shields: &marks.shields - &added,
        outdated: false,
    }
}
