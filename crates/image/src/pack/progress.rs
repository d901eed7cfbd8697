//! How far packing has come.

/// How much of a step is done, in units of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackProgress {
    pub step: PackStep,
    pub done: u64,
    pub total: u64,
}

/// A number is the place of an old image among those that were given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackStep {
    Compressing,
    Reading(usize),
    Patching(usize),
}

/// Is told how much of one step is done, and of how much.
pub(super) type Report<'a> = &'a dyn Fn(u64, u64);
