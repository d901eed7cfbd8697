//! The names of the unified kernel images on the ESP, and the order in which they change. No I/O.
//!
//! systemd-boot starts the entry that `LoaderEntryOneShot` names, and deletes that variable first.
//! Otherwise it starts the highest version, but a name that ends in `+0` comes after all others.
//! So exactly one slot has a name without that counter, and versions never decide.

use crate::{BootState, Marker, PerSlot, Slot, SlotState, TrialOutcome};

/// What a slot's file is for. The comments give its name in slot a.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// `osupgrade-a.efi`, or the name that the installer gave it. An ordinary boot starts this.
    Preferred,
    /// `osupgrade-a+0.efi`: a good system to go back to.
    Fallback,
    /// `osupgrade-a-trial+0.efi`: it is started only through the variable.
    Trial,
    /// `osupgrade-a.disabled`, which the bootloader does not see. A release is staged here.
    Disabled,
}

impl Role {
    pub(super) fn name(self, slot: Slot) -> String {
        match self {
            Self::Preferred => format!("osupgrade-{slot}.efi"),
            Self::Fallback => format!("osupgrade-{slot}+0.efi"),
            Self::Trial => format!("{}+0.efi", trial_stem(slot)),
            Self::Disabled => format!("osupgrade-{slot}.disabled"),
        }
    }
}

/// Ends the name of a second file of one slot, which a power cut in a rename can leave.
pub(super) const DUPLICATE: &str = ".duplicate";

fn trial_stem(slot: Slot) -> String {
    format!("osupgrade-{slot}-trial")
}

/// It ends in a wildcard, since an entry's id has the counter in systemd-boot 252, and not in 257.
pub(super) fn one_shot_pattern(slot: Slot) -> String {
    format!("{}*", trial_stem(slot))
}

/// Whether the bootloader's id of an entry is that of a trial.
pub(crate) fn is_trial_entry(id: &str) -> bool {
    Slot::BOTH.into_iter().any(|slot| id.starts_with(&trial_stem(slot)))
}

/// The slot of a file that we have named.
pub(super) fn slot_in_name(name: &str) -> Option<Slot> {
    let name = name.to_ascii_lowercase();
    let stem = name.split(['+', '.']).next()?;
    Slot::BOTH
        .into_iter()
        .find(|&slot| stem == format!("osupgrade-{slot}") || stem == trial_stem(slot))
}

/// Whether systemd-boot takes a file of this name for an entry.
pub(super) fn is_entry(name: &str, extension: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(extension) && !name.starts_with('.') && !name.starts_with("auto-")
}

/// The first number of a counter such as `+2-1`, at the end of an entry's name.
pub(super) fn tries_left(name: &str) -> Option<u32> {
    let (_, counter) = name.rsplit_once('.')?.0.rsplit_once('+')?;
    let (left, done) = counter.split_once('-').unwrap_or((counter, "0"));
    done.parse::<u32>().and(left.parse()).ok()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SlotFile {
    pub(super) slot: Slot,
    pub(super) name: String,
}

impl SlotFile {
    pub(super) fn is_entry(&self) -> bool {
        is_entry(&self.name, ".efi")
    }

    /// Whether it competes with a preferred entry.
    fn ranks_first(&self) -> bool {
        self.is_entry() && tries_left(&self.name) != Some(0)
    }

    /// `None` for a name that another tool has given, and that says nothing we can rely on.
    fn role(&self) -> Option<Role> {
        let is_trial = is_trial_entry(&self.name.to_ascii_lowercase());
        match (self.is_entry(), tries_left(&self.name), is_trial) {
            (false, ..) => Some(Role::Disabled),
            (true, None, false) => Some(Role::Preferred),
            (true, Some(0), true) => Some(Role::Trial),
            (true, Some(0), false) => slot_in_name(&self.name).map(|_| Role::Fallback),
            _ => None,
        }
    }
}

/// What decides the next boot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Menu {
    pub(super) files: Vec<SlotFile>,
    /// The slot whose trial `LoaderEntryOneShot` names.
    pub(super) armed: Option<Slot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Rename { from: String, to: String },
    StoreMarker,
    Arm(Slot),
    Disarm,
}

impl Menu {
    /// Entries come before a disabled file.
    pub(super) fn files_of(&self, slot: Slot) -> Vec<&SlotFile> {
        let mut files = Vec::from_iter(self.files.iter().filter(|file| file.slot == slot));
        files.sort_by_key(|file| (!file.is_entry(), &file.name));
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
        for file in self.files.iter().filter(|file| file.is_entry()) {
            let is_good = matches!(file.role(), Some(Role::Preferred | Role::Fallback));
            if (is_good && !state.in_doubt(file.slot)) || self.armed == Some(file.slot) {
                state.slots[file.slot] = SlotState::Bootable;
            } else if state.slots[file.slot] == SlotState::Disabled {
                state.slots[file.slot] = SlotState::TriesExhausted;
            }
        }
        state
    }

    /// The steps that lead to `state`. It fails with a slot that should boot and has no file.
    ///
    /// A cut in a rename may leave both names or neither. So the preferred slot gets its name while
    /// the other can still boot, and only then does the other change. The marker is written before
    /// a trial begins, and after it has ended.
    pub(super) fn steps_to(&self, state: &BootState) -> Result<Vec<Step>, Slot> {
        let preferred = [state.first, state.first.other()].into_iter().find(|&s| state.is_good(s));
        let lesser_role = |slot| match state.slots[slot] {
            SlotState::Disabled => Role::Disabled,
            _ if state.is_good(slot) => Role::Fallback,
            _ => Role::Trial,
        };
        let is_armed =
            |&slot: &Slot| state.on_trial(slot) && state.slots[slot] == SlotState::Bootable;
        let armed = Slot::BOTH.into_iter().find(is_armed);

        let mut steps =
            Vec::from_iter((self.armed.is_some() && armed != self.armed).then_some(Step::Disarm));
        // With no good slot, the file that is running may be the only one, and is not put at risk.
        if let Some(preferred) = preferred {
            steps.extend(self.renames(preferred, Role::Preferred)?);
            steps.extend(armed.map(|_| Step::StoreMarker));
            steps.extend(self.renames(preferred.other(), lesser_role(preferred.other()))?);
            steps.extend(armed.filter(|_| armed != self.armed).map(Step::Arm));
        }
        steps.push(Step::StoreMarker);
        Ok(steps)
    }

    /// Two names of one slot may share their clusters, so neither is ever deleted or replaced.
    fn renames(&self, slot: Slot, role: Role) -> Result<Vec<Step>, Slot> {
        let mut files = self.files_of(slot);
        let rename = |file: &SlotFile, to| Step::Rename { from: file.name.clone(), to };
        let mut steps = Vec::new();
        match files.iter().position(|file| file.role() == Some(role)) {
            Some(fitting) => drop(files.remove(fitting)),
            None if !files.is_empty() => steps.push(rename(files.remove(0), role.name(slot))),
            None if role == Role::Disabled => {}
            None => return Err(slot),
        }
        let is_in_the_way = |file: &&SlotFile| match role {
            Role::Preferred => false,
            Role::Fallback | Role::Trial => file.ranks_first(),
            Role::Disabled => file.is_entry(),
        };
        let extras = files.into_iter().filter(is_in_the_way);
        steps.extend(extras.map(|file| rename(file, format!("{}{DUPLICATE}", file.name))));
        Ok(steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_after_the_last_plus_are_a_counter() {
        for (name, left) in [
            ("os_2+3.efi", Some(3)),
            ("os+1_2+0-12.EFI", Some(0)),
            ("node-6.12.57+deb13-amd64-a5e6.efi", None),
            ("os_1.2+7-rc.efi", None),
            ("os.efi", None),
        ] {
            assert_eq!(tries_left(name), left, "{name}");
        }
    }
}
