//! Any other bootloader, through a program that speaks the verbs of RAUC's custom back ends.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use super::variables::Variables;
use super::{Backend, Storage};
use crate::error::cannot;
use crate::{
    Boot, BootNames, BootState, CustomConfig, Error, Finding, Host, Marker, PerSlot, Slot,
    SlotState, command, durable,
};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Custom {
    pub(super) host: Host,
    pub(super) config: CustomConfig,
    pub(super) names: BootNames,
}

impl fmt::Display for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the custom bootloader ({})", self.config.command)
    }
}

impl Backend for Custom {
    fn read(&self) -> Result<BootState, Error> {
        let marker = self.marker()?;
        let mut state = BootState {
            first: self.primary()?,
            slots: PerSlot::try_from_fn(|slot| self.slot_state(slot))?,
            marker,
            no_fallback: false,
        };
        // Some programs call the primary slot bad while its only try is running. Others call every
        // slot bad but the running one, and that includes a trial's way back.
        let first = state.first;
        if state.slots[first] == SlotState::Disabled {
            if state.on_trial(first) {
                state.slots[first] = SlotState::TriesExhausted;
            } else if !state.in_doubt(first) {
                state.slots[first] = SlotState::Bootable;
            }
        }
        Ok(state)
    }

    /// This takes several calls, in an order that is safe to cut anywhere: a slot is good before it
    /// is primary, and primary before the other is bad. The marker is written before the calls that
    /// start a trial, and after those that end one.
    ///
    /// It also has to suit a Raspberry Pi's tryboot. There `set-primary` arms one boot and does not
    /// change what `get-primary` says, and `set-state good` makes the running slot the primary.
    fn write(&self, boot: &Boot, state: &BootState) -> Result<(), Error> {
        let (before, idle) = (self.read()?, boot.slot.other());
        // Once a trial was armed on this boot, `good` would commit the wrong slot or fail. The
        // write that armed it has marked this boot good already.
        let attempt = before.marker.as_ref().map(|marker| &marker.attempt);
        let has_armed = attempt.is_some_and(|last| last.slot == idle && last.boot_id == boot.id);
        if !state.in_doubt(boot.slot) && !has_armed {
            // This is called even if the slot reads as good, since only it resets a count of tries.
            self.call(&["set-state", &self.names[boot.slot], "good"])?;
        }
        if state.on_trial(idle) {
            self.set_marker(state.marker.as_ref())?;
        }
        // `good` may have moved the primary slot. That must be neither undone nor repeated.
        if state.first != before.first && self.primary()? != state.first {
            self.call(&["set-primary", &self.names[state.first]])?;
        }
        let second = state.first.other();
        if state.slots[second] == SlotState::Disabled && before.slots[second] != SlotState::Disabled
        {
            self.call(&["set-state", &self.names[second], "bad"])?;
        }
        self.set_marker(state.marker.as_ref())
    }

    fn storage(&self) -> Result<Vec<Storage>, Error> {
        let path = self.config.state_dir.clone();
        Ok(vec![Storage { description: format!("stateDir {}", path.display()), path, bytes: None }])
    }

    /// `get-state` says only `good` or `bad`.
    fn shows_spent_tries(&self) -> bool {
        false
    }

    fn inspect(&self) -> Result<Vec<Finding>, Error> {
        let checked = self.host.check_lasting(&self.config.state_dir);
        checked.map(|()| Vec::new()).map_err(|error| Error::Bootloader(error.to_string()))
    }
}

impl Custom {
    fn call(&self, arguments: &[&str]) -> Result<String, Error> {
        let argv = &self.config.command;
        command::run(argv.command(&self.host).args(arguments), TIMEOUT).map_err(|failure| {
            Error::Bootloader(format!("`{argv} {}` {failure}", arguments.join(" ")))
        })
    }

    fn primary(&self) -> Result<Slot, Error> {
        let answer = self.call(&["get-primary"])?;
        self.names.slot_in_any_case(&answer).ok_or_else(|| {
            let BootNames { a, b } = &self.names;
            let wanted =
                format!("{a} or {b}; for other names, set slots.a.bootName and slots.b.bootName");
            self.unexpected("get-primary", &answer, &wanted)
        })
    }

    fn slot_state(&self, slot: Slot) -> Result<SlotState, Error> {
        match self.call(&["get-state", &self.names[slot]])?.as_str() {
            "good" => Ok(SlotState::Bootable),
            "bad" => Ok(SlotState::Disabled),
            other => Err(self.unexpected("get-state", other, "good or bad")),
        }
    }

    fn unexpected(&self, verb: &str, answer: &str, wanted: &str) -> Error {
        let argv = &self.config.command;
        Error::Bootloader(format!("`{argv} {verb}` printed {answer:?}, but must print {wanted}"))
    }

    fn marker(&self) -> Result<Option<Marker>, Error> {
        let path = self.config.state_dir.join("marker");
        match self.host.read_text(&path) {
            Ok(text) => Ok(Variables::from_lines(&text).marker()),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cannot(Error::Bootloader, "read", &path)(cause)),
        }
    }

    fn set_marker(&self, marker: Option<&Marker>) -> Result<(), Error> {
        if self.marker()?.as_ref() == marker {
            return Ok(());
        }
        let mut variables = Variables::default();
        variables.set_marker(marker);
        let write = self.host.resolve(&self.config.state_dir).and_then(|directory| {
            durable::create_directory(&directory)?;
            durable::replace(&directory.join("marker"), &variables.to_lines())
        });
        write.map_err(cannot(Error::Bootloader, "write the marker in", &self.config.state_dir))
    }
}
