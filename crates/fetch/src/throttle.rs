//! The bandwidth cap.

use std::num::NonZeroU64;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// After a pause, this much time's worth of bytes may pass at once.
const BURST: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Throttle {
    bytes_per_second: NonZeroU64,
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub(crate) fn new(bytes_per_second: NonZeroU64) -> Self {
        Self { bytes_per_second, paid_until: Mutex::new(Instant::now()) }
    }

    /// The most to hand on at once, so that progress stays smooth on a slow link.
    pub(crate) fn portion(&self) -> usize {
        usize::try_from(self.bytes_per_second.get().div_ceil(10)).unwrap_or(usize::MAX)
    }

    /// When these bytes may pass.
    pub(crate) fn charge(&self, bytes: usize, now: Instant) -> Instant {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second.get() as f64);
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_until = (*paid_until).max(now.checked_sub(BURST).unwrap_or(now)) + cost;
        *paid_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_pass_at_the_rate_and_a_pause_earns_no_flood() {
        let throttle = Throttle::new(NonZeroU64::new(1000).unwrap());
        let start = *throttle.paid_until.lock().unwrap();
        let now = (0..8).fold(start, |now, _| throttle.charge(250, now));
        assert_eq!(now - start, Duration::from_secs(2));

        let later = now + Duration::from_secs(3600);
        assert_eq!(throttle.charge(1000, later) - later, Duration::from_secs(1) - BURST);
    }
}
