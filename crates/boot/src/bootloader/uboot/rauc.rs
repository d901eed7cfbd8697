//! The scheme of `BOOT_ORDER` and `BOOT_x_LEFT`: boot the first slot listed that has tries left.

use crate::bootloader::variables::Variables;
use crate::{BootState, PerSlot, Slot, SlotState};

const ORDER: &str = "BOOT_ORDER";
const LEFT: PerSlot<&str> = PerSlot { a: "BOOT_A_LEFT", b: "BOOT_B_LEFT" };
/// What RAUC gives a good slot, for scripts that spend a try on every boot.
const TRIES: u32 = 3;

fn tries(variables: &Variables, slot: Slot) -> Option<u32> {
    let text = variables.get(LEFT[slot])?.trim();
    u32::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

pub(super) fn decode(variables: &Variables) -> Result<BootState, String> {
    if [ORDER, LEFT.a, LEFT.b].into_iter().all(|name| variables.get(name).is_none()) {
        return Err(format!(
            "has none of {ORDER}, {} and {}, so no such boot script uses it: \
             install one, or set `scheme: bootcount`",
            LEFT.a, LEFT.b
        ));
    }
    let order = variables.slots_in(ORDER).unwrap_or(Slot::BOTH.into());
    let first = *order.first().ok_or(format!("lists neither A nor B in {ORDER}"))?;
    let slots = PerSlot::from_fn(|slot| match tries(variables, slot) {
        Some(1..) if order.contains(&slot) => SlotState::Bootable,
        Some(0) if order.contains(&slot) => SlotState::TriesExhausted,
        _ => SlotState::Disabled,
    });
    Ok(BootState { first, slots, marker: variables.marker() })
}

pub(super) fn encode(state: &BootState, variables: &mut Variables) {
    // A disabled slot leaves the list, since scripts refill all counts when they run out.
    let order = [state.first, state.first.other()].into_iter();
    variables.set_slots(ORDER, order.filter(|&slot| state.slots[slot] != SlotState::Disabled));
    for slot in Slot::BOTH {
        let left = match state.slots[slot] {
            SlotState::Bootable if state.on_trial(slot) => 1,
            SlotState::Bootable => tries(variables, slot).unwrap_or(0).max(TRIES),
            SlotState::TriesExhausted | SlotState::Disabled => 0,
        };
        variables.set(LEFT[slot], &format!("{left:x}"));
    }
}
