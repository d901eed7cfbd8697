use std::time::Duration;

use jiff::Timestamp;

/// The end of a span that begins at `instant`, or the latest possible time if that overflows.
pub(crate) fn after(instant: Timestamp, span: Duration) -> Timestamp {
    instant.checked_add(span).unwrap_or(Timestamp::MAX)
}
