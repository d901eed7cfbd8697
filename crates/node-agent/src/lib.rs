//! Writes an image to a node's idle slot, boots it on trial and confirms it.
//!
//! Internal to osupgrade: the program's flags and configuration are stable, this interface is not.
//!
//! [`machine`] decides, and does no I/O. [`daemon`] observes and acts for it in a cluster, and
//! [`commands`] are for the host itself. Both reach the host through `system`.

pub mod commands;
mod config;
pub mod daemon;
pub mod machine;
mod notes;
mod system;

pub use config::DEFAULT_CONFIG;

/// Runs what may block for long, such as a bootloader's script, off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}
