//! What the bootloader will do next, and the rules for changing that. No I/O.

use crate::{PerSlot, Slot};

/// The longest cause that a marker keeps. With our other variables it has to fit one disk sector,
/// which is the most that a disk writes atomically.
const MAX_CAUSE: usize = 160;

/// The boot that is running now.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Boot {
    pub slot: Slot,
    /// The kernel's boot id.
    pub id: String,
}

/// Whether the bootloader may pick a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SlotState {
    /// The bootloader must not start it: it may be empty, half written or known to be bad.
    Disabled,
    Bootable,
    /// The slot is whole, but its tries are used up until someone marks it good.
    TriesExhausted,
}

/// One try at booting a new system.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub slot: Slot,
    /// Unique to this try: up to 64 letters, digits, `-`, `_` or `.`.
    pub id: String,
    /// The boot on which it was armed.
    pub boot_id: String,
}

impl Attempt {
    /// How the id of a slot switch begins. Its slot was good when it was armed.
    pub const SWITCH_PREFIX: &str = "switch-";
}

/// How far an attempt has come. It leaves `Pending` once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TrialOutcome {
    /// It is armed or running, or the node has fallen back and nobody has noticed yet.
    Pending,
    Confirmed,
    Abandoned {
        cause: String,
    },
}

/// The latest attempt, kept with the bootloader's variables so that both slots see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Marker {
    pub attempt: Attempt,
    pub outcome: TrialOutcome,
}

/// A bootloader's variables, in terms that all back ends share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BootState {
    /// The slot that the bootloader looks at first.
    pub first: Slot,
    pub slots: PerSlot<SlotState>,
    pub marker: Option<Marker>,
    /// Whether a trial has booted with its try still unspent. Such a boot script would start a
    /// kernel that panics again and again.
    pub no_fallback: bool,
}

/// One write of the bootloader's variables. Each may be repeated, and each also does `MarkGood`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BootChange {
    /// Gives the running slot its tries back, unless it is on trial or abandoned.
    MarkGood,
    /// Makes the idle slot unbootable, so that it can be written.
    Disable(Slot),
    /// Boots the idle slot next, once. The caller has verified its content, or found it good.
    Try(Attempt),
    /// Keeps the running slot for good.
    Confirm(Attempt),
    /// Disables the attempt's slot and puts the other first. The cause is cut to one short line.
    Abandon { attempt: Attempt, cause: String },
    /// Boots the idle slot from now on, if it is known to be good.
    RollBack,
    /// Forgets that a trial booted with its try unspent, because the boot script has been fixed.
    ClearNoFallback,
    /// Gives an abandoned attempt another id. It does nothing if the marker has moved on.
    RenameAbandoned { id: String, new_id: String },
}

/// Why a [`BootChange`] would not be safe.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("slot {0} is running, so it cannot take a new system")]
    Running(Slot),
    #[error("slot {0} is not running, so it cannot be confirmed")]
    NotRunning(Slot),
    #[error("the trial of slot {0} has not ended, and the other slot is its way back")]
    TrialInProgress(Slot),
    #[error("the trial of slot {0} was already confirmed")]
    AlreadyConfirmed(Slot),
    #[error("the trial of slot {0} was already abandoned")]
    AlreadyAbandoned(Slot),
    #[error("slot {0} has had its one try")]
    AlreadyTried(Slot),
    #[error("slot {0} is not known to hold a good system, so there is none to go back to")]
    NoWayBack(Slot),
    #[error("{0:?} cannot be stored as an id: use up to 64 letters, digits, '-', '_' or '.'")]
    BadId(String),
}

impl BootState {
    /// A machine as it leaves the factory, with a system in `slot` alone.
    pub fn installed(slot: Slot) -> Self {
        let state = |s| if s == slot { SlotState::Bootable } else { SlotState::Disabled };
        Self { first: slot, slots: PerSlot::from_fn(state), marker: None, no_fallback: false }
    }

    /// The slot that a reboot would start.
    pub fn next(&self) -> Option<Slot> {
        [self.first, self.first.other()].into_iter().find(|&s| self.slots[s] == SlotState::Bootable)
    }

    /// Does what the shipped boot scripts do: picks a slot, and spends its try if it is on trial.
    pub fn power_on(&mut self) -> Option<Slot> {
        let slot = self.next()?;
        if self.on_trial(slot) {
            self.slots[slot] = SlotState::TriesExhausted;
        }
        Some(slot)
    }

    /// The marker of a trial that is armed, running, or abandoned but not yet left.
    ///
    /// While there is one, neither slot may be written.
    pub fn open_trial(&self, boot: &Boot) -> Option<&Marker> {
        self.marker.as_ref().filter(|Marker { attempt, outcome }| match outcome {
            TrialOutcome::Pending => attempt.slot == boot.slot || attempt.boot_id == boot.id,
            TrialOutcome::Abandoned { .. } => attempt.slot == boot.slot,
            TrialOutcome::Confirmed => false,
        })
    }

    /// The state after `change`, made during `boot`.
    pub fn apply(&self, boot: &Boot, change: &BootChange) -> Result<Self, Refusal> {
        let mut next = self.clone();
        // The running slot's state is as the boot script left it, until the first write of a boot.
        match self.slots[boot.slot] {
            SlotState::Bootable if self.on_trial(boot.slot) => next.no_fallback = true,
            SlotState::TriesExhausted => next.no_fallback = false,
            _ => {}
        }
        match change {
            BootChange::ClearNoFallback => next.no_fallback = false,
            BootChange::MarkGood => {}
            BootChange::Disable(slot) => next.disable(boot, *slot)?,
            BootChange::Try(attempt) => next.arm(boot, attempt)?,
            BootChange::Confirm(attempt) => next.confirm(boot, attempt)?,
            BootChange::Abandon { attempt, cause } => next.abandon(boot, attempt, cause)?,
            BootChange::RollBack => next.roll_back(boot)?,
            BootChange::RenameAbandoned { id, new_id } => next.rename_abandoned(id, new_id)?,
        }
        if !next.in_doubt(boot.slot) {
            next.slots[boot.slot] = SlotState::Bootable;
        }
        Ok(next)
    }

    /// Whether `slot` is marked good: it is bootable, and neither on trial nor has failed one.
    pub fn is_good(&self, slot: Slot) -> bool {
        self.slots[slot] == SlotState::Bootable && !self.in_doubt(slot)
    }

    /// The slot switch to `slot` that was abandoned, unless the slot has been given up for writing
    /// since. The slot is disabled, but it still holds the system that was good.
    pub fn abandoned_switch(&self, slot: Slot) -> Option<&Attempt> {
        let Marker { attempt, outcome } = self.marker.as_ref()?;
        let is_abandoned = matches!(outcome, TrialOutcome::Abandoned { .. });
        let is_switch = attempt.id.starts_with(Attempt::SWITCH_PREFIX);
        (is_abandoned && is_switch && attempt.slot == slot).then_some(attempt)
    }

    pub(crate) fn on_trial(&self, slot: Slot) -> bool {
        self.outcome_in(slot) == Some(&TrialOutcome::Pending)
    }

    /// Whether `slot` is on trial, or has failed one.
    pub(crate) fn in_doubt(&self, slot: Slot) -> bool {
        self.outcome_in(slot).is_some_and(|outcome| *outcome != TrialOutcome::Confirmed)
    }

    fn outcome_in(&self, slot: Slot) -> Option<&TrialOutcome> {
        self.marker.as_ref().filter(|m| m.attempt.slot == slot).map(|m| &m.outcome)
    }

    fn outcome_of(&self, attempt: &Attempt) -> Option<&TrialOutcome> {
        self.marker.as_ref().filter(|m| m.attempt.id == attempt.id).map(|m| &m.outcome)
    }

    fn no_open_trial(&self, boot: &Boot) -> Result<(), Refusal> {
        self.open_trial(boot).map_or(Ok(()), |m| Err(Refusal::TrialInProgress(m.attempt.slot)))
    }

    fn disable(&mut self, boot: &Boot, slot: Slot) -> Result<(), Refusal> {
        if slot == boot.slot {
            return Err(Refusal::Running(slot));
        }
        self.no_open_trial(boot)?;
        self.slots[slot] = SlotState::Disabled;
        self.first = boot.slot;
        // The marker of a switch vouches for the slot's content, which is about to go. The marker
        // itself has to stay, since firmware may still be armed to start the slot.
        if let Some(Marker { attempt, .. }) =
            self.marker.as_mut().filter(|m| m.attempt.slot == slot)
        {
            attempt.id = attempt.id.trim_start_matches(Attempt::SWITCH_PREFIX).to_owned();
        }
        Ok(())
    }

    fn arm(&mut self, boot: &Boot, attempt: &Attempt) -> Result<(), Refusal> {
        let slot = attempt.slot;
        match self.outcome_of(attempt) {
            _ if slot == boot.slot => return Err(Refusal::Running(slot)),
            None => self.no_open_trial(boot)?,
            Some(TrialOutcome::Pending) if self.open_trial(boot).is_some() => {}
            Some(TrialOutcome::Pending) => return Err(Refusal::AlreadyTried(slot)),
            Some(TrialOutcome::Confirmed) => return Err(Refusal::AlreadyConfirmed(slot)),
            Some(TrialOutcome::Abandoned { .. }) => return Err(Refusal::AlreadyAbandoned(slot)),
        }
        self.prefer(slot);
        self.record(attempt, TrialOutcome::Pending)
    }

    fn confirm(&mut self, boot: &Boot, attempt: &Attempt) -> Result<(), Refusal> {
        let slot = attempt.slot;
        match self.outcome_of(attempt) {
            _ if slot != boot.slot => Err(Refusal::NotRunning(slot)),
            Some(TrialOutcome::Abandoned { .. }) => Err(Refusal::AlreadyAbandoned(slot)),
            // Leaves the order alone: someone may have rolled back since.
            Some(TrialOutcome::Confirmed) => Ok(()),
            Some(TrialOutcome::Pending) | None => {
                self.prefer(slot);
                self.record(attempt, TrialOutcome::Confirmed)
            }
        }
    }

    fn abandon(&mut self, boot: &Boot, attempt: &Attempt, cause: &str) -> Result<(), Refusal> {
        let (slot, old) = (attempt.slot, attempt.slot.other());
        if slot == boot.slot && self.slots[old] == SlotState::Disabled {
            return Err(Refusal::NoWayBack(old));
        }
        match self.outcome_of(attempt) {
            Some(TrialOutcome::Confirmed) => return Err(Refusal::AlreadyConfirmed(slot)),
            Some(TrialOutcome::Abandoned { .. }) => {}
            Some(TrialOutcome::Pending) | None => {
                self.record(attempt, TrialOutcome::Abandoned { cause: one_plain_line(cause) })?;
            }
        }
        self.slots[slot] = SlotState::Disabled;
        self.prefer(old);
        Ok(())
    }

    fn roll_back(&mut self, boot: &Boot) -> Result<(), Refusal> {
        let idle = boot.slot.other();
        self.no_open_trial(boot)?;
        if !self.is_good(idle) {
            return Err(Refusal::NoWayBack(idle));
        }
        self.first = idle;
        Ok(())
    }

    fn rename_abandoned(&mut self, id: &str, new_id: &str) -> Result<(), Refusal> {
        match self.marker.clone() {
            Some(Marker { attempt, outcome: outcome @ TrialOutcome::Abandoned { .. } })
                if attempt.id == id =>
            {
                self.record(&Attempt { id: new_id.to_owned(), ..attempt }, outcome)
            }
            _ => Ok(()),
        }
    }

    fn prefer(&mut self, slot: Slot) {
        self.first = slot;
        self.slots[slot] = SlotState::Bootable;
    }

    fn record(&mut self, attempt: &Attempt, outcome: TrialOutcome) -> Result<(), Refusal> {
        for id in [&attempt.id, &attempt.boot_id] {
            let plain = id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
            if !plain || !(1..=64).contains(&id.len()) {
                return Err(Refusal::BadId(id.clone()));
            }
        }
        self.marker = Some(Marker { attempt: attempt.clone(), outcome });
        Ok(())
    }
}

/// Reduces a cause to printable ASCII on one line. It may quote a health check's output, and a
/// newline in it would let that output set a variable which the boot script loads.
fn one_plain_line(text: &str) -> String {
    let plain = |c: char| if c.is_ascii_graphic() && c != '\\' { c } else { ' ' };
    let text: String = text.chars().map(plain).collect();
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() > MAX_CAUSE {
        line.truncate(MAX_CAUSE - 3);
        line.push_str("...");
    }
    line
}
