//! The scheme of `BOOT_ORDER` and `BOOT_x_LEFT`: boot the first slot listed that has tries left.

use crate::bootloader::variables::Variables;
use crate::{BootNames, BootState, PerSlot, Slot, SlotState};

const ORDER: &str = "BOOT_ORDER";
/// What RAUC gives a good slot, for scripts that spend a try on every boot.
const TRIES: u32 = 3;

/// The names of the variables that count each slot's tries.
fn counters(names: &BootNames) -> PerSlot<String> {
    PerSlot::from_fn(|slot| format!("BOOT_{}_LEFT", names[slot]))
}

fn tries(variables: &Variables, counter: &str) -> Option<u32> {
    let text = variables.get(counter)?.trim();
    u32::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

pub(super) fn decode(names: &BootNames, variables: &Variables) -> Result<BootState, String> {
    let left = counters(names);
    if [ORDER, &left.a, &left.b].into_iter().all(|name| variables.get(name).is_none()) {
        return Err(format!(
            "has none of {ORDER}, {} and {}, so no such boot script uses it: \
             install one, or set `scheme: bootcount`",
            left.a, left.b
        ));
    }
    variables.check_boot_names(ORDER, names, &left)?;
    let order = variables.slots_in(ORDER, names).unwrap_or(Slot::BOTH.into());
    let first = *order.first().ok_or(format!("lists no slot in {ORDER}"))?;
    let slots = PerSlot::from_fn(|slot| match tries(variables, &left[slot]) {
        Some(1..) if order.contains(&slot) => SlotState::Bootable,
        Some(0) if order.contains(&slot) => SlotState::TriesExhausted,
        _ => SlotState::Disabled,
    });
    Ok(variables.state(first, slots))
}

pub(super) fn encode(
    names: &BootNames,
    running: Slot,
    state: &BootState,
    variables: &mut Variables,
) {
    let (left, before) = (counters(names), decode(names, variables).ok());
    // A disabled slot leaves the list, since scripts refill all counts when they run out.
    let order = [state.first, state.first.other()].into_iter();
    variables.set_slots(ORDER, names, order.filter(|&s| state.slots[s] != SlotState::Disabled));
    for slot in Slot::BOTH {
        let current = tries(variables, &left[slot]).unwrap_or(0);
        let becomes_first = slot == state.first && before.as_ref().is_none_or(|b| b.first != slot);
        let count = match state.slots[slot] {
            SlotState::Bootable if state.on_trial(slot) => 1,
            SlotState::Bootable if slot == running || becomes_first || current == 0 => {
                current.max(TRIES)
            }
            // The idle slot may have lost tries because it does not boot, so it gets none back.
            SlotState::Bootable => current,
            SlotState::TriesExhausted | SlotState::Disabled => 0,
        };
        variables.set(&left[slot], &format!("{count:x}"));
    }
}
