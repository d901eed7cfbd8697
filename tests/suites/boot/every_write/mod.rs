//! The power fails after each write of the shipped agent, and in the middle of each.
//!
//! The agent runs once, under strace. Every disk that a cut could have left is then put together
//! from its writes, and read with the bootloader's or the partitioner's own tool.

mod board;
mod esp;
mod trace;
mod variables;
