//! Compressing on every core, with bounded memory.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroUsize;

use super::error::PackError;

/// Runs `work` on every core for the items of `next`, and hands its results to `then` in order.
pub(super) fn in_parallel<T: Send, U: Send>(
    mut next: impl FnMut() -> Result<Option<T>, PackError>,
    work: impl Fn(T) -> io::Result<U> + Sync,
    mut then: impl FnMut(U) -> io::Result<()>,
) -> Result<(), PackError> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    std::thread::scope(|scope| {
        let mut running = VecDeque::new();
        loop {
            while running.len() <= cores
                && let Some(item) = next()?
            {
                running.push_back(scope.spawn(|| work(item)));
            }
            let Some(thread) = running.pop_front() else { return Ok(()) };
            then(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)?;
        }
    })
}
