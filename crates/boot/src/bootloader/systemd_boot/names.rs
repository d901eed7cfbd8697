//! The names of the files on the ESP, and what systemd-boot makes of a name.

use crate::Slot;

/// What a slot's unified kernel image is for. The comments give its name in slot a.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// `osupgrade-a.efi`, or the name that the installer gave it. An ordinary boot starts this.
    Preferred,
    /// `osupgrade-a+0.efi`: a good system to go back to.
    Fallback,
    /// `osupgrade-a.uki`, which the bootloader does not list. A release is staged and tried here.
    Unlisted,
}

impl Role {
    pub(super) fn name(self, slot: Slot) -> String {
        match self {
            Self::Preferred => format!("osupgrade-{slot}.efi"),
            Self::Fallback => format!("osupgrade-{slot}+0.efi"),
            Self::Unlisted => format!("osupgrade-{slot}.uki"),
        }
    }
}

/// Ends the name of a second file of one slot, which a power cut in a rename can leave.
pub(super) const DUPLICATE: &str = ".duplicate";

/// How the name of the entry in `loader/entries` begins, through which a slot is tried.
pub(super) fn trial_stem(slot: Slot) -> String {
    format!("osupgrade-{slot}-trial")
}

/// It ends in a wildcard, since an entry's id has the counter in systemd-boot 252, and not in 257.
pub(super) fn one_shot_pattern(slot: Slot) -> String {
    format!("{}*", trial_stem(slot))
}

/// The slot that is tried by the entry of this name or id.
pub(crate) fn slot_on_trial(entry: &str) -> Option<Slot> {
    Slot::BOTH.into_iter().find(|&slot| entry.starts_with(&trial_stem(slot)))
}

/// The slot of a unified kernel image that we have named.
pub(super) fn slot_in_name(name: &str) -> Option<Slot> {
    let stem = name.split(['+', '.']).next()?;
    Slot::BOTH.into_iter().find(|slot| stem.eq_ignore_ascii_case(&format!("osupgrade-{slot}")))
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
