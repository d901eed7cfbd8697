//! A bootloader's list of variables, and how the marker is kept in one.

use crate::{Attempt, BootNames, BootState, Marker, PerSlot, Slot, SlotState, TrialOutcome};

const SLOT: &str = "OSUPGRADE_SLOT";
const STATE: &str = "OSUPGRADE_STATE";
const ATTEMPT: &str = "OSUPGRADE_ATTEMPT";
const BOOT_ID: &str = "OSUPGRADE_BOOT_ID";
const CAUSE: &str = "OSUPGRADE_CAUSE";
const NO_FALLBACK: &str = "OSUPGRADE_NO_FALLBACK";

/// Bytes kept free during a trial: enough for `abandoned`, and for one more slot in the boot order.
const ROOM_FOR_OUTCOME: usize = 32;

/// Entries of the form `name=value`, kept as stored so that those of others survive byte for byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Variables(pub(super) Vec<Vec<u8>>);

pub(super) fn value_in<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

impl Variables {
    /// From a file of our own, with one on each line.
    pub(super) fn from_lines(text: &str) -> Self {
        Self(text.lines().filter(|line| !line.is_empty()).map(Vec::from).collect())
    }

    pub(super) fn to_lines(&self) -> Vec<u8> {
        self.0.iter().flat_map(|entry| entry.iter().chain(b"\n")).copied().collect()
    }

    /// The last of several entries wins, as in both GRUB and U-Boot.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.iter().rev().find_map(|entry| value_in(entry, name))?).ok()
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        let place = self.0.iter().position(|entry| value_in(entry, name).is_some());
        self.remove(name);
        self.0.insert(place.unwrap_or(self.0.len()), format!("{name}={value}").into_bytes());
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.retain(|entry| value_in(entry, name).is_none());
    }

    /// The slots in a list of names such as `B A`.
    pub(super) fn slots_in(&self, list: &str, names: &BootNames) -> Option<Vec<Slot>> {
        Some(self.get(list)?.split_whitespace().filter_map(|name| names.slot(name)).collect())
    }

    /// Puts `slots` at the head of a list, and keeps other names in it, such as a rescue system's.
    pub(super) fn set_slots(
        &mut self,
        list: &str,
        names: &BootNames,
        slots: impl IntoIterator<Item = Slot>,
    ) {
        let mut words: Vec<&str> = slots.into_iter().map(|slot| names[slot].as_str()).collect();
        let listed = self.get(list).unwrap_or_default().split_whitespace();
        // In GRUB's block, a stray backslash at the end would swallow the next line.
        words.extend(listed.filter(|name| names.slot(name).is_none() && !name.contains('\\')));
        self.set(list, &words.join(" "));
    }

    /// Refuses a boot order that calls the slots something else than `names`. We would write
    /// variables that the boot script never reads.
    ///
    /// A third name, such as a rescue system's, is fine if both slots are accounted for: one is in
    /// the order, and the other is there too or has its variable among `own_variables`.
    pub(super) fn check_boot_names(
        &self,
        list: &str,
        names: &BootNames,
        own_variables: &PerSlot<String>,
    ) -> Result<(), String> {
        let (text, listed) = (self.get(list).unwrap_or_default(), self.slots_in(list, names));
        let listed = listed.unwrap_or_default();
        let has_other_names = text.split_whitespace().count() > listed.len();
        let is_known =
            |slot: &Slot| listed.contains(slot) || self.get(&own_variables[*slot]).is_some();
        if has_other_names && (listed.is_empty() || !Slot::BOTH.iter().all(is_known)) {
            return Err(format!(
                "has {list}={text}, but the slots' boot names are {} and {}: set slots.a.bootName \
                 and slots.b.bootName to the names that the boot script uses",
                names.a, names.b
            ));
        }
        Ok(())
    }

    /// The whole state, from what a back end has decoded and the variables that all share.
    pub(super) fn state(&self, first: Slot, slots: PerSlot<SlotState>) -> BootState {
        BootState { first, slots, marker: self.marker(), no_fallback: self.no_fallback() }
    }

    pub(super) fn no_fallback(&self) -> bool {
        self.get(NO_FALLBACK) == Some("1")
    }

    /// Stores the part of `state` that is the same for every back end.
    pub(super) fn set_shared(&mut self, state: &BootState) {
        self.set_marker(state.marker.as_ref());
        if state.no_fallback { self.set(NO_FALLBACK, "1") } else { self.remove(NO_FALLBACK) }
    }

    /// The marker, or `None` if any of its variables is missing or has an unknown value.
    pub(super) fn marker(&self) -> Option<Marker> {
        let outcome = match self.get(STATE)? {
            "trial" => TrialOutcome::Pending,
            "confirmed" => TrialOutcome::Confirmed,
            "abandoned" => {
                TrialOutcome::Abandoned { cause: self.get(CAUSE).unwrap_or_default().into() }
            }
            _ => return None,
        };
        let attempt = Attempt {
            slot: BootNames::default().slot(self.get(SLOT)?)?,
            id: self.get(ATTEMPT)?.to_owned(),
            boot_id: self.get(BOOT_ID)?.to_owned(),
        };
        Some(Marker { attempt, outcome })
    }

    pub(super) fn set_marker(&mut self, marker: Option<&Marker>) {
        let Some(Marker { attempt, outcome }) = marker else {
            return [SLOT, STATE, ATTEMPT, BOOT_ID, CAUSE].into_iter().for_each(|n| self.remove(n));
        };
        let (state, cause) = match outcome {
            TrialOutcome::Pending => ("trial", ""),
            TrialOutcome::Confirmed => ("confirmed", ""),
            TrialOutcome::Abandoned { cause } => ("abandoned", cause.as_str()),
        };
        self.set(SLOT, attempt.slot.letter());
        self.set(STATE, state);
        self.set(ATTEMPT, &attempt.id);
        self.set(BOOT_ID, &attempt.boot_id);
        if cause.is_empty() { self.remove(CAUSE) } else { self.set(CAUSE, cause) }
    }

    /// Lays the variables out with `pack`, which gives `None` when they do not fit.
    ///
    /// A trial that has started must be able to end. So arming fails unless the later write that
    /// ends the trial will fit too, and a cause that does not fit is left out.
    pub(super) fn fit(&self, pack: impl Fn(&Self) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        let mut least = self.clone();
        least.remove(CAUSE);
        if self.get(STATE) == Some("trial") {
            let mut ended = least.clone();
            ended.set(STATE, &"x".repeat(ROOM_FOR_OUTCOME));
            ended.set(NO_FALLBACK, "1");
            pack(&ended)?;
        }
        pack(self).or_else(|| pack(&least))
    }
}
