//! Writes an image to a node's idle slot, boots it on trial and confirms it.
//!
//! Internal to osupgrade: the program's flags and configuration are stable, this interface is not.
//!
//! | Module | Job |
//! |---|---|
//! | [`decide`] | What to do next, as pure functions. It is public for the model checker |
//! | `host` | Reads and changes the slots and the bootloader |
//! | [`daemon`] | `run`: watches the cluster and the host, and takes the steps that were decided |
//! | [`commands`] | The commands for the host itself, which need no cluster |
//!
//! Each imports only those above it, and `config`, `failure` and `suggestion`.

pub mod commands;
mod config;
pub mod daemon;
pub mod decide;
mod failure;
mod host;
mod suggestion;

pub use config::DEFAULT_CONFIG;
