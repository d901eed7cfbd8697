//! The controller, end to end: a real API server, and the shipped agent on each machine.

mod budget;
mod changes;
mod checks;
mod crashes;
mod drain;
mod failures;
mod gates;
mod groups;
mod hooks;
mod lifecycle;
mod membership;
mod object_gates;
mod restores;
mod schedule;
mod settling;
mod spec;
mod webhook;
mod witness;
