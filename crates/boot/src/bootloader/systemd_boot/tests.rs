//! Every order of changes, boots and power cuts, on a model of systemd-boot and of FAT.

use std::collections::HashSet;

use super::menu::{Menu, SlotFile, Step};
use super::names::{DUPLICATE, Role, tries_left};
use crate::{Attempt, Boot, BootChange, BootState, Marker, PerSlot, Slot};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Machine {
    menu: Menu,
    marker: Option<Marker>,
    boot: Boot,
    /// Whether each slot holds a system that has passed its checks.
    is_proven: PerSlot<bool>,
    /// The slot whose version sorts first.
    newest: Slot,
}

impl Machine {
    fn state(&self) -> BootState {
        self.menu.state(self.boot.slot, self.marker.clone(), false)
    }

    fn power_on(mut self, id: usize) -> Self {
        let can_be_tried = |&slot: &Slot| {
            let is_there = |file: &SlotFile| file.name == Role::Unlisted.name(slot);
            self.menu.has_trial_entry[slot] && self.menu.files.iter().any(is_there)
        };
        let slot = self.menu.armed.filter(can_be_tried).unwrap_or_else(|| {
            let listed = self.menu.files.iter().filter(|file| file.is_listed());
            let first =
                listed.min_by_key(|f| (tries_left(&f.name) == Some(0), f.slot != self.newest));
            let slot = first.unwrap_or_else(|| panic!("nothing boots: {self:?}")).slot;
            assert!(self.is_proven[slot], "slot {slot} boots unasked: {self:?}");
            slot
        });
        (self.menu.armed, self.boot) = (None, Boot { slot, id: format!("boot-{id}") });
        self
    }

    /// Either name may be there, be gone, or have lost all but its short form.
    fn torn_renames(&self, from: &str, to: &str) -> Vec<Self> {
        let slot = self.menu.files.iter().find(|file| file.name == from).unwrap().slot;
        let short = format!("OSUPGR~{slot}.EFI");
        let forms = |name: &str| {
            let short = name.to_lowercase().ends_with(".efi").then(|| short.clone());
            [None, Some(name.to_owned()), short]
        };
        let pairs = forms(from).into_iter().flat_map(|old| forms(to).map(|new| [old.clone(), new]));
        pairs
            .map(|pair| self.rename(from, &Vec::from_iter(pair.iter().flatten().map(|n| &**n))))
            .collect()
    }

    fn rename(&self, from: &str, names: &[&str]) -> Self {
        let mut next = self.clone();
        let slot = next.menu.files.extract_if(.., |file| file.name == from).next().unwrap().slot;
        next.menu.files.retain(|file| !names.contains(&file.name.as_str()));
        let visible = names.iter().filter(|name| !name.ends_with(DUPLICATE));
        next.menu.files.extend(visible.map(|name| SlotFile { slot, name: name.to_string() }));
        next.menu.files.sort_by(|a, b| a.name.cmp(&b.name));
        next.menu.files.dedup();
        next
    }

    /// The machine after the change, and all that a cut may leave on the way.
    fn change(&self, change: &BootChange) -> Option<(Self, Vec<Self>)> {
        let wanted = self.state().apply(&self.boot, change).ok()?;
        let (mut now, mut cut) = (self.clone(), Vec::new());
        now.is_proven[self.boot.slot] |= matches!(change, BootChange::Confirm(_));
        for step in self.menu.steps_to(&wanted).ok()? {
            cut.push(now.clone());
            match step {
                Step::Rename { from, to } => {
                    cut.extend(now.torn_renames(&from, &to));
                    now = now.rename(&from, &[&to]);
                }
                Step::StoreMarker => now.marker.clone_from(&wanted.marker),
                Step::AddTrialEntry(slot) => now.menu.has_trial_entry[slot] = true,
                Step::RemoveTrialEntry(slot) => now.menu.has_trial_entry[slot] = false,
                Step::SetOneShot(slot) => now.menu.armed = Some(slot),
                Step::RemoveOneShot => now.menu.armed = None,
            }
        }
        let stored = now.state();
        assert_eq!((&stored.slots, stored.next()), (&wanted.slots, wanted.next()), "{change:?}");
        let would_boot = now.clone().power_on(0).boot.slot;
        assert!(wanted.next().is_none_or(|next| next == would_boot), "{change:?} on {self:?}");
        Some((now, cut))
    }

    /// What the agent and a person may do next.
    fn successors(&self, depth: usize) -> Vec<Self> {
        let (state, idle) = (self.state(), self.boot.slot.other());
        let mut changes =
            vec![BootChange::MarkGood, BootChange::Disable(idle), BootChange::RollBack];
        if let Some(Marker { attempt, .. }) = state.marker.clone() {
            changes.push(BootChange::Abandon { attempt: attempt.clone(), cause: String::new() });
            changes.push(BootChange::Confirm(attempt));
        }
        let (id, boot_id) = (format!("attempt-{depth}"), self.boot.id.clone());
        changes.push(BootChange::Try(Attempt { slot: idle, id, boot_id }));

        let mut next = vec![self.clone().power_on(depth)];
        for change in changes {
            let Some((mut done, cut)) = self.change(&change) else { continue };
            next.extend(cut.into_iter().map(|machine| machine.power_on(depth)));
            // `doctor` stops an upgrade while a slot has two files.
            if change == BootChange::Disable(idle) && self.menu.files_of(idle).len() < 2 {
                done.menu.files.retain(|file| file.slot != idle);
                done.menu.files.push(SlotFile { slot: idle, name: Role::Unlisted.name(idle) });
                done.is_proven[idle] = false;
                next.push(Self { newest: done.newest.other(), ..done.clone() });
            }
            next.push(done);
        }
        next
    }
}

#[test]
fn only_a_proven_slot_ever_boots_without_the_one_shot_variable() {
    for installed in [&["os_1.efi"][..], &["os_1.efi", "os_0.efi"], &["os_1+2-1.efi", "os_0.efi"]] {
        let file = |(name, slot): (&&str, Slot)| SlotFile { slot, name: name.to_string() };
        let start = Machine {
            menu: Menu {
                files: installed.iter().zip(Slot::BOTH).map(file).collect(),
                has_trial_entry: PerSlot { a: false, b: false },
                armed: None,
            },
            marker: None,
            boot: Boot { slot: Slot::A, id: "boot-0".into() },
            is_proven: PerSlot { a: true, b: installed.len() > 1 },
            newest: Slot::A,
        };
        let mut machines = HashSet::from([start]);
        for depth in 1..=6 {
            machines = machines.iter().flat_map(|machine| machine.successors(depth)).collect();
        }
        assert!(machines.iter().any(|m| m.boot.slot == Slot::B && m.state().is_good(Slot::B)));
    }
}
