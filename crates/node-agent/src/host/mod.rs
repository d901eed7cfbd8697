//! Reading and changing the host. Every write to a slot or to the bootloader is made here.

mod blocking;
mod destinations;
mod error;
mod idle_slot;
mod inspection;
pub(crate) mod run_state;
mod system;

pub(crate) use blocking::blocking;
pub(crate) use error::ActionError;
pub(crate) use system::System;
