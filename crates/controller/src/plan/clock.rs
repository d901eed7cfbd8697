use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;

/// The time of one plan. It notes the earliest instant at which an answer that it gave will change.
pub(crate) struct Clock {
    now: Timestamp,
    wake: Cell<Option<Timestamp>>,
}

impl Clock {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self { now, wake: Cell::new(None) }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    pub(crate) fn has_reached(&self, instant: Timestamp) -> bool {
        if instant > self.now {
            self.wake.set(Some(self.wake.get().map_or(instant, |wake| wake.min(instant))));
        }
        instant <= self.now
    }

    pub(crate) fn has_elapsed(&self, span: Duration, since: Timestamp) -> bool {
        self.has_reached(after(since, span))
    }

    pub(crate) fn wake(&self) -> Option<Timestamp> {
        self.wake.get()
    }
}

pub(crate) fn after(instant: Timestamp, span: Duration) -> Timestamp {
    instant.checked_add(span).unwrap_or(Timestamp::MAX)
}
