//! How long a loop that never gives up waits after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// For calls to the API server. The jitter, which keeps a fleet from retrying in step, adds up to
/// as much again: the first delay is at most 200 ms, and the longest 10 s.
const API_SERVER: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter();

/// Delays from `backon` that never run out, and that can start over after a success.
#[derive(Debug)]
pub struct Backoff {
    policy: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    pub fn new(policy: ExponentialBuilder) -> Self {
        Self { policy, delays: policy.without_max_times().build() }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or(Duration::MAX)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.policy);
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(API_SERVER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_limit_and_start_over_after_a_reset() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0].as_millis() <= 200);
        assert!(delays[10..].iter().all(|d| (5..=10).contains(&d.as_secs())));
        backoff.reset();
        assert!(backoff.next_delay().as_millis() <= 200);
    }
}
