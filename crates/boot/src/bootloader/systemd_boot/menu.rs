//! What systemd-boot will start, and the order in which that is changed. No I/O.
//!
//! It starts the entry that `LoaderEntryOneShot` names, and deletes that variable first. Otherwise
//! it starts the highest version, but a name that ends in `+0` comes after all others. So exactly
//! one slot has a name without that counter, and versions never decide.
//!
//! FAT has no journal. A cut in a rename may leave both names, neither, or a short name such as
//! `OSUPGR~1.EFI`, which has lost its counter. So an image gets the extension `.efi` only once it
//! has passed its trial. Until then it is started through a small entry that points to it.

use super::names::{self, DUPLICATE, Role};
use crate::{BootState, Marker, PerSlot, Slot, SlotState, TrialOutcome};

/// A unified kernel image in `EFI/Linux`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SlotFile {
    pub(super) slot: Slot,
    pub(super) name: String,
}

impl SlotFile {
    pub(super) fn is_listed(&self) -> bool {
        names::is_entry(&self.name, ".efi")
    }

    /// Whether it competes with a preferred entry.
    fn ranks_first(&self) -> bool {
        self.is_listed() && names::tries_left(&self.name) != Some(0)
    }

    /// `None` if another tool has given it a counter, which does not tell whether it is good.
    fn role(&self) -> Option<Role> {
        match (self.is_listed(), names::tries_left(&self.name)) {
            (false, _) => Some(Role::Unlisted),
            (true, None) => Some(Role::Preferred),
            (true, Some(0)) => names::slot_in_name(&self.name).map(|_| Role::Fallback),
            (true, Some(_)) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Menu {
    pub(super) files: Vec<SlotFile>,
    pub(super) has_trial_entry: PerSlot<bool>,
    /// The slot whose trial entry `LoaderEntryOneShot` names.
    pub(super) armed: Option<Slot>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Rename { from: String, to: String },
    StoreMarker,
    AddTrialEntry(Slot),
    RemoveTrialEntry(Slot),
    SetOneShot(Slot),
    RemoveOneShot,
}

impl Menu {
    /// Those that are listed come first.
    pub(super) fn files_of(&self, slot: Slot) -> Vec<&SlotFile> {
        let mut files = Vec::from_iter(self.files.iter().filter(|file| file.slot == slot));
        files.sort_by_key(|file| (!file.is_listed(), &file.name));
        files
    }

    pub(super) fn state(
        &self,
        running: Slot,
        marker: Option<Marker>,
        no_fallback: bool,
    ) -> BootState {
        let ranks_first = |slot| self.files_of(slot).iter().any(|file| file.ranks_first());
        let on_trial = marker.as_ref().filter(|marker| marker.outcome == TrialOutcome::Pending);
        let first = match on_trial {
            Some(marker) => marker.attempt.slot,
            None if !ranks_first(running) && ranks_first(running.other()) => running.other(),
            None => running,
        };
        let slots = PerSlot::from_fn(|_| SlotState::Disabled);
        let mut state = BootState { first, slots, marker, no_fallback };
        state.slots = PerSlot::from_fn(|slot| {
            let is_good =
                |file: &&SlotFile| matches!(file.role(), Some(Role::Preferred | Role::Fallback));
            match self.has_trial_entry[slot] {
                _ if !state.in_doubt(slot) && self.files_of(slot).iter().any(is_good) => {
                    SlotState::Bootable
                }
                true if self.armed == Some(slot) => SlotState::Bootable,
                true => SlotState::TriesExhausted,
                false => SlotState::Disabled,
            }
        });
        state
    }

    /// The steps that lead to `state`, in an order that is safe to cut anywhere. It fails with a slot
    /// that should boot and has no file.
    pub(super) fn steps_to(&self, state: &BootState) -> Result<Vec<Step>, Slot> {
        let is_to_be_tried =
            |&slot: &Slot| state.on_trial(slot) && state.slots[slot] == SlotState::Bootable;
        let to_arm = Slot::BOTH.into_iter().find(is_to_be_tried);
        let mut steps = Vec::new();
        if self.armed.is_some() && self.armed != to_arm {
            steps.push(Step::RemoveOneShot);
        }

        // With no good slot, the file that is running may be the only one, and is not put at risk.
        if let Some(preferred) =
            [state.first, state.first.other()].into_iter().find(|&s| state.is_good(s))
        {
            // This slot gets its name while the other can still boot. Only then does the other change.
            steps.extend(self.renames(preferred, Role::Preferred)?);
            let other = preferred.other();
            if to_arm.is_some() {
                // Whatever a cut leaves of the next steps, the marker explains it.
                steps.push(Step::StoreMarker);
            }
            let role = if state.is_good(other) { Role::Fallback } else { Role::Unlisted };
            steps.extend(self.renames(other, role)?);
        }

        if let Some(slot) =
            to_arm.filter(|&slot| self.armed != Some(slot) || !self.has_trial_entry[slot])
        {
            self.files_of(slot).first().ok_or(slot)?;
            steps.extend([Step::AddTrialEntry(slot), Step::SetOneShot(slot)]);
        }
        steps.push(Step::StoreMarker);
        for slot in Slot::BOTH {
            let has_ended = state.is_good(slot) || state.slots[slot] == SlotState::Disabled;
            if has_ended && self.has_trial_entry[slot] {
                steps.push(Step::RemoveTrialEntry(slot));
            }
        }
        Ok(steps)
    }

    /// Gives one of the slot's files the role, and hides any other that would outrank it. Two names
    /// of one slot may share their clusters, so neither is ever deleted or replaced.
    fn renames(&self, slot: Slot, role: Role) -> Result<Vec<Step>, Slot> {
        let files = self.files_of(slot);
        let fitting = files.iter().find(|file| file.role() == Some(role));
        let Some(&chosen) = fitting.or(files.first()) else {
            return if role == Role::Unlisted { Ok(Vec::new()) } else { Err(slot) };
        };
        let rename = |file: &SlotFile, to| Step::Rename { from: file.name.clone(), to };
        let mut steps = Vec::new();
        if fitting.is_none() {
            steps.push(rename(chosen, role.name(slot)));
        }
        for &extra in files.iter().filter(|file| **file != chosen) {
            let is_in_the_way = match role {
                Role::Preferred => false,
                Role::Fallback => extra.ranks_first(),
                Role::Unlisted => extra.is_listed(),
            };
            if is_in_the_way {
                steps.push(rename(extra, format!("{}{DUPLICATE}", extra.name)));
            }
        }
        Ok(steps)
    }
}
