//! U-Boot's own scheme: while `upgrade_available` is set it counts boots, and past `bootlimit` it
//! runs `altbootcmd`, which goes back to the other slot.

use std::collections::BTreeMap;

use crate::bootloader::variables::Variables;
use crate::{BootNames, BootState, PerSlot, Slot, SlotState};

type SlotVariables = PerSlot<BTreeMap<String, String>>;

const AVAILABLE: &str = "upgrade_available";
const COUNT: &str = "bootcount";
/// The slots known to hold a good system, for which the scheme has no variable.
const GOOD: &str = "OSUPGRADE_GOOD";

fn number(variables: &Variables, name: &str) -> u64 {
    variables.get(name).and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

pub(super) fn decode(
    selectors: &SlotVariables,
    variables: &Variables,
) -> Result<BootState, String> {
    let selected = |&slot: &Slot| selectors[slot].iter().all(|(k, v)| variables.get(k) == Some(v));
    let first = Slot::BOTH.into_iter().find(selected).ok_or_else(|| {
        let show = |name: &String| format!("{name}={}", variables.get(name).unwrap_or_default());
        let values: Vec<_> = selectors.a.keys().map(show).collect();
        format!("has {}, which fits neither slot: check slotVariables", values.join(", "))
    })?;
    let counting = number(variables, AVAILABLE) > 0 && number(variables, COUNT) > 0;
    let good = variables.slots_in(GOOD, &BootNames::default()).unwrap_or_default();
    let slots = PerSlot::from_fn(|slot| match slot == first {
        true if counting => SlotState::TriesExhausted,
        true => SlotState::Bootable,
        false if good.contains(&slot) => SlotState::Bootable,
        false => SlotState::Disabled,
    });
    Ok(variables.state(first, slots))
}

pub(super) fn encode(selectors: &SlotVariables, state: &BootState, variables: &mut Variables) {
    for (name, value) in &selectors[state.first] {
        variables.set(name, value);
    }
    // While U-Boot is counting a trial's boots, resetting the count would give it more tries.
    if state.slots[state.first] != SlotState::TriesExhausted {
        variables.set(AVAILABLE, if state.on_trial(state.first) { "1" } else { "0" });
        variables.set(COUNT, "0");
    }
    let good = |&slot: &Slot| state.is_good(slot);
    variables.set_slots(GOOD, &BootNames::default(), Slot::BOTH.into_iter().filter(good));
}

/// Checks that U-Boot would fall back.
pub(super) fn check(variables: &Variables) -> Result<(), String> {
    if number(variables, "bootlimit") == 0 {
        return Err("has no bootlimit, so a bad image would never fall back: set it to 1".into());
    }
    if variables.get("altbootcmd").is_none_or(str::is_empty) {
        return Err("has no altbootcmd, so a bad image would end at U-Boot's prompt: \
                    set it to a command that selects the other slot and boots"
            .into());
    }
    Ok(())
}
