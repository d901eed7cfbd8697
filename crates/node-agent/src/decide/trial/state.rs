//! Where a trial is, as told by the bootloader's marker and the slot that is running.

use osupgrade_boot::{Attempt, Boot, Marker, TrialOutcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TrialState<'a> {
    /// The status says `rebooting`, and nothing else has happened yet.
    NotArmed,
    /// The node restarted into the old slot before the trial was armed, or lost its variables.
    RestartedUnarmed,
    /// The new slot is running, but another attempt booted it.
    BootedByAnother,
    /// The next boot will try the new slot.
    Armed,
    /// The trial was armed, the node restarted, and the old slot is running.
    FellBack,
    /// The new slot is running, and has yet to be confirmed or abandoned.
    Running,
    /// The new slot is running, and stays.
    Confirmed,
    /// The new slot was confirmed, but the old one is running again.
    ConfirmedThenLeft,
    /// The new slot was abandoned, and the node has yet to reboot out of it.
    AbandonedButRunning { cause: &'a str },
    /// The trial was called off before the node rebooted.
    Disarmed { cause: &'a str },
    /// The new slot was abandoned, and the node is back on the old one.
    RolledBack { cause: &'a str },
}

/// The state of `attempt` during `boot`. The marker may be that of another attempt.
pub(super) fn classify<'a>(
    attempt: &Attempt,
    boot: &Boot,
    marker: Option<&'a Marker>,
) -> TrialState<'a> {
    let outcome = marker.filter(|m| m.attempt.id == attempt.id).map(|marker| &marker.outcome);
    let on_new_slot = boot.slot == attempt.slot;
    let has_rebooted = boot.id != attempt.boot_id;
    let marker_names_slot = marker.is_some_and(|marker| marker.attempt.slot == attempt.slot);

    match (outcome, on_new_slot) {
        (None, false) if has_rebooted => TrialState::RestartedUnarmed,
        (None, false) => TrialState::NotArmed,
        (None, true) if marker_names_slot => TrialState::BootedByAnother,
        (Some(TrialOutcome::Pending), false) if has_rebooted => TrialState::FellBack,
        (Some(TrialOutcome::Pending), false) => TrialState::Armed,
        // With no marker, the variables were lost and the boot script happened on the new slot.
        (Some(TrialOutcome::Pending) | None, true) => TrialState::Running,
        (Some(TrialOutcome::Confirmed), true) => TrialState::Confirmed,
        (Some(TrialOutcome::Confirmed), false) => TrialState::ConfirmedThenLeft,
        (Some(TrialOutcome::Abandoned { cause }), true) => {
            TrialState::AbandonedButRunning { cause }
        }
        (Some(TrialOutcome::Abandoned { cause }), false) if has_rebooted => {
            TrialState::RolledBack { cause }
        }
        (Some(TrialOutcome::Abandoned { cause }), false) => TrialState::Disarmed { cause },
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_boot::Slot;

    use super::{TrialState::*, *};

    #[test]
    fn every_marker_has_a_state_on_every_boot() {
        let attempt = Attempt { slot: Slot::B, id: "ours".into(), boot_id: "first".into() };
        let ours = |outcome| Some(Marker { attempt: attempt.clone(), outcome });
        let another = |slot| {
            let attempt = Attempt { slot, id: "another".into(), boot_id: "earlier".into() };
            Some(Marker { attempt, outcome: TrialOutcome::Confirmed })
        };
        let cause = "unhealthy";
        let boots = [(Slot::A, "first"), (Slot::A, "later"), (Slot::B, "later")]
            .map(|(slot, id)| Boot { slot, id: id.into() });

        // The old slot before any reboot; the old slot after one; the new slot.
        for (marker, states) in [
            (None, [NotArmed, RestartedUnarmed, Running]),
            (another(Slot::A), [NotArmed, RestartedUnarmed, Running]),
            (another(Slot::B), [NotArmed, RestartedUnarmed, BootedByAnother]),
            (ours(TrialOutcome::Pending), [Armed, FellBack, Running]),
            (ours(TrialOutcome::Confirmed), [ConfirmedThenLeft, ConfirmedThenLeft, Confirmed]),
            (
                ours(TrialOutcome::Abandoned { cause: cause.into() }),
                [Disarmed { cause }, RolledBack { cause }, AbandonedButRunning { cause }],
            ),
        ] {
            let classified = boots.each_ref().map(|boot| classify(&attempt, boot, marker.as_ref()));
            assert_eq!(classified, states, "{marker:?}");
        }
    }
}
