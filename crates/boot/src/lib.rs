//! Slots, bootloaders and the trial marker: all that osupgrade knows of how a host boots.
//!
//! This crate is internal to osupgrade and makes no promise of a stable interface. It is
//! synchronous, and knows nothing of Kubernetes.
//!
//! [`BootState::apply`] holds every rule about what may be booted, as a pure function. A
//! [`Bootloader`] only reads that state from a machine and stores it again.

mod bootloader;
mod command;
mod config;
mod durable;
mod error;
mod finding;
mod gpt;
mod host;
mod inspect;
mod reboot;
mod slots;
mod state;
#[cfg(test)]
mod tests;

pub use bootloader::{BootFile, Bootloader};
#[cfg(any(test, fuzzing))]
pub use bootloader::{fuzz_grub_block, fuzz_uboot_environment};
pub use command::{Argv, CommandFailure};
pub use config::{
    BootName, BootNames, BootloaderConfig, CustomConfig, GrubConfig, PerSlot, Scheme,
    SystemdBootConfig, UbootConfig,
};
pub use error::Error;
pub use finding::{Finding, Hazard, Severity};
pub use gpt::{Entry as GptEntry, system_partitions};
pub use host::{Host, Lock};
pub use inspect::{idle_version, inspect, inspect_idle_content};
pub use reboot::{Inhibitors, check_reboot, reboot};
pub use slots::{Place, Slot, SlotConfig, SlotDevices, SlotsConfig};
pub use state::{Attempt, Boot, BootChange, BootState, Marker, Refusal, SlotState, TrialOutcome};
