//! What the controller and the agent share: logs, metrics, probes and client set-up.
//!
//! Internal to osupgrade: its interface may change in any release.

pub mod allocator;
mod backoff;
mod client;
mod error;
mod flags;
mod logs;
pub mod merge_patch;
mod server;
mod shutdown;
mod watch;

pub use backoff::Backoff;
pub use client::{CallError, connect, deadline, deadline_of, require_crd};
pub use error::Error;
pub use flags::Flags;
pub use logs::{LogFormat, init};
pub use server::{Readiness, listen, probe, serve};
pub use shutdown::shutdown_token;
pub use watch::watch;
