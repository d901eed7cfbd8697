//! What a node's child should ask for, and when that means starting over.

use osupgrade_api::{Hold, ImageRef, IndexRef, OSUpgradeProgressSpec, SourceRef, reason};
use osupgrade_catalog::Image;

use super::draft::Draft;
use super::member::{self, Member};
use super::roster::Roster;
use super::{Action, names};
use crate::fleet::{Child, Notes};

pub(super) fn assign(
    draft: &mut Draft<'_>,
    roster: &Roster<'_>,
    member: &Member<'_>,
    image: &Image,
) {
    let upgrade = roster.upgrade;
    let spec = OSUpgradeProgressSpec {
        node_name: member.node.name.clone(),
        node_uid: member.node.uid.clone(),
        source_ref: SourceRef { name: upgrade.name.clone() },
        target_version: image.version.to_string(),
        image: Some(ImageRef {
            url: image.url.clone(),
            url_key: String::new(),
            checksum: image.checksum.to_string(),
            size: image.size,
            signature: image.signature.clone().unwrap_or_default(),
            requires: image.requires.clone(),
            index: image.index.as_ref().map(|index| IndexRef {
                url: index.url.clone(),
                url_key: String::new(),
                checksum: index.checksum.to_string(),
                signature: index.signature.clone().unwrap_or_default(),
            }),
        }),
        allow_downgrade: roster.allows_downgrade(),
        hold_at: Some(Hold::Download),
        abort: None,
        verify_nonce: String::new(),
        retry_nonce: upgrade.spec.retry_nonce.clone(),
    };
    let notes = Notes {
        generation: upgrade.generation,
        goal: roster.target.version.clone(),
        nonce: spec.retry_nonce.clone(),
        failure: member.earlier_failure(),
        ..Notes::default()
    };
    match member.child {
        Some(child) => reassign(draft, member, child, image, spec, notes),
        None => {
            let (name, owner) = (names::child_name(upgrade, member.node), upgrade.uid.clone());
            draft.act(Action::CreateChild { name, owner, spec, notes });
        }
    }
}

/// Starts a child over if it needs that. One that is doing well goes on undisturbed.
fn reassign(
    draft: &mut Draft<'_>,
    member: &Member<'_>,
    child: &Child,
    image: &Image,
    spec: OSUpgradeProgressSpec,
    notes: Notes,
) {
    let old = &child.spec;
    let failure = member::failure(child);
    let is_newer = failure.as_ref().is_some_and(|f| f.reason == reason::DOWNGRADE_NOT_ALLOWED);
    let is_retargeted = child.target.as_ref() != Some(&image.version);
    let is_retried = !member.has_seen(&notes.nonce)
        && (failure.is_some() || (!child.is_finished() && old.image != spec.image));
    let is_reruled = old.allow_downgrade != spec.allow_downgrade
        && (is_newer || (old.allow_downgrade && !child.is_finished() && failure.is_none()));

    if is_retargeted || (is_retried && old.retry_nonce != spec.retry_nonce) {
        // A node that failed its soak runs the target, and will not reboot. It has to soak again.
        let failed_its_soak = failure.is_some_and(|failure| failure.reason == reason::SOAK_FAILED);
        let soaks_from = (failed_its_soak && !is_retargeted).then(|| draft.clock.now());
        draft.write_child(child, spec, Notes { soaks_from, ..notes });
    } else if is_retried || is_reruled {
        // Its agent starts over only for another target or nonce, so it gets another child.
        draft.discard(child);
    } else {
        let Notes { generation, goal, nonce, .. } = notes;
        draft.write_child(
            child,
            old.clone(),
            Notes { generation, goal, nonce, ..child.notes.clone() },
        );
    }
}
