use proptest::prelude::*;

use super::{abandon, attempt, old_boot, seeded, trial_boot};
use crate::{
    Attempt, Boot, BootChange, BootState, PerSlot, Refusal, Slot, SlotState, TrialOutcome,
};

fn armed() -> BootState {
    BootState::installed(Slot::A).apply(&old_boot(), &BootChange::Try(attempt())).unwrap()
}

fn on_trial() -> BootState {
    let mut state = armed();
    assert_eq!(state.power_on(), Some(Slot::B));
    state
}

#[test]
fn a_trial_gets_one_boot() {
    let mut state = on_trial().apply(&trial_boot(), &BootChange::MarkGood).unwrap();
    assert_eq!(state.power_on(), Some(Slot::A));

    let fallen_back = Boot { slot: Slot::A, id: "boot-3".into() };
    let again = state.apply(&fallen_back, &BootChange::Try(attempt()));
    assert_eq!(again, Err(Refusal::AlreadyTried(Slot::B)));
}

#[test]
fn an_unspent_try_is_remembered_until_a_boot_spends_one() {
    let confirm = BootChange::Confirm(attempt());
    assert!(!on_trial().apply(&trial_boot(), &confirm).unwrap().no_fallback);
    assert!(armed().apply(&trial_boot(), &abandon("")).unwrap().no_fallback);

    let confirmed = armed().apply(&trial_boot(), &confirm).unwrap();
    let mut later = confirmed.apply(&trial_boot(), &BootChange::MarkGood).unwrap();
    assert!(later.no_fallback);
    later.slots.b = SlotState::TriesExhausted;
    assert!(!later.apply(&trial_boot(), &BootChange::MarkGood).unwrap().no_fallback);
}

#[test]
fn a_confirmed_slot_stays() {
    let mut state = on_trial().apply(&trial_boot(), &BootChange::Confirm(attempt())).unwrap();
    assert_eq!([state.power_on(), state.power_on()], [Some(Slot::B); 2]);
}

#[test]
fn a_marker_leaves_trial_once() {
    let (boot, confirm) = (trial_boot(), BootChange::Confirm(attempt()));
    let confirmed = on_trial().apply(&boot, &confirm).unwrap();
    assert_eq!(confirmed.apply(&boot, &abandon("")), Err(Refusal::AlreadyConfirmed(Slot::B)));

    let abandoned = on_trial().apply(&boot, &abandon("first")).unwrap();
    assert_eq!(abandoned.apply(&boot, &confirm), Err(Refusal::AlreadyAbandoned(Slot::B)));
    assert_eq!(abandoned.apply(&boot, &abandon("second")), Ok(abandoned));
}

#[test]
fn neither_slot_can_be_written_while_a_trial_is_open() {
    let abandoned = on_trial().apply(&trial_boot(), &abandon("")).unwrap();
    for (state, boot) in
        [(armed(), old_boot()), (on_trial(), trial_boot()), (abandoned, trial_boot())]
    {
        let disable = |slot| state.apply(&boot, &BootChange::Disable(slot));
        assert_eq!(disable(boot.slot), Err(Refusal::Running(boot.slot)));
        assert_eq!(disable(boot.slot.other()), Err(Refusal::TrialInProgress(Slot::B)));
    }
}

#[test]
fn the_running_slot_is_not_abandoned_for_a_disabled_one() {
    let mut state = on_trial();
    state.slots.a = SlotState::Disabled;
    assert_eq!(state.apply(&trial_boot(), &abandon("")), Err(Refusal::NoWayBack(Slot::A)));
}

#[test]
fn a_rollback_needs_a_slot_that_is_known_to_be_good() {
    let factory = BootState::installed(Slot::A);
    assert_eq!(factory.apply(&old_boot(), &BootChange::RollBack), Err(Refusal::NoWayBack(Slot::B)));

    let changes =
        [BootChange::Confirm(attempt()), BootChange::RollBack, BootChange::Confirm(attempt())];
    let state = changes.iter().try_fold(on_trial(), |state, c| state.apply(&trial_boot(), c));
    assert_eq!(state.unwrap().next(), Some(Slot::A));
}

#[test]
fn an_abandoned_switch_vouches_for_its_slot_until_that_is_given_up_for_writing() {
    let after = |id: &str, more: &[BootChange]| {
        let attempt = Attempt { id: id.into(), ..attempt() };
        let trial = [
            BootChange::Try(attempt.clone()),
            BootChange::Abandon { attempt, cause: String::new() },
        ];
        let apply = |state: BootState, change| state.apply(&old_boot(), change).unwrap();
        let state = trial.iter().chain(more).fold(BootState::installed(Slot::A), apply);
        state.abandoned_switch(Slot::B).is_some()
    };
    assert!(after("switch-1", &[BootChange::MarkGood]));
    assert!(!after("switch-1", &[BootChange::Disable(Slot::B)]));
    assert!(!after("1", &[]));
}

#[test]
fn text_from_outside_cannot_add_a_variable() {
    let cause = format!("exit 1:\nB_OK=1\0\\ é{}", "x".repeat(500));
    let marker = on_trial().apply(&trial_boot(), &abandon(&cause)).unwrap().marker.unwrap();
    let cause = format!("exit 1: B_OK=1 {}...", "x".repeat(142));
    assert_eq!(marker.outcome, TrialOutcome::Abandoned { cause });

    let attempt = Attempt { id: "1\nA_OK=0".into(), ..attempt() };
    let armed = BootState::installed(Slot::A).apply(&old_boot(), &BootChange::Try(attempt));
    assert!(matches!(armed, Err(Refusal::BadId(_))));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn whatever_is_asked_the_next_boot_is_of_a_whole_slot(steps in prop::collection::vec(0..9u8, 0..60)) {
        let (mut state, mut boot) = (BootState::installed(Slot::A), old_boot());
        let mut whole = PerSlot { a: true, b: false };
        for (n, step) in steps.into_iter().enumerate() {
            let idle = boot.slot.other();
            let latest = state.marker.clone().map(|marker| marker.attempt);
            let change = match (step, latest) {
                (0, _) => BootChange::Disable(idle),
                (1, _) => {
                    whole[idle] = true;
                    continue;
                }
                (2, _) if whole[idle] => {
                    BootChange::Try(Attempt { slot: idle, id: n.to_string(), boot_id: boot.id.clone() })
                }
                (7, _) if state.is_good(idle) || state.abandoned_switch(idle).is_some() => {
                    let id = format!("{}{n}", Attempt::SWITCH_PREFIX);
                    BootChange::Try(Attempt { slot: idle, id, boot_id: boot.id.clone() })
                }
                (3, Some(attempt)) => BootChange::Confirm(attempt),
                (4, Some(attempt)) => BootChange::Abandon { attempt, cause: String::new() },
                (5, _) => BootChange::RollBack,
                (6, _) => {
                    boot = Boot { slot: state.power_on().unwrap(), id: format!("later-{n}") };
                    continue;
                }
                _ => BootChange::MarkGood,
            };
            if let Ok(next) = state.apply(&boot, &change) {
                prop_assert_eq!(next.apply(&boot, &change), Ok(next.clone()), "not repeatable");
                whole[idle] &= change != BootChange::Disable(idle);
                state = next;
            }
            // Two boots ahead, for the first may be a trial that fails.
            let mut ahead = state.clone();
            for _ in 0..2 {
                prop_assert!(ahead.power_on().is_some_and(|slot| whole[slot]), "{:?}", state);
            }
        }
    }
}
