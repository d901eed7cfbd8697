//! The agent's decisions, on a simulated node. No test here waits, or touches a file or a socket.

mod before_reboot;
mod node;
mod on_trial;
mod requests;
mod restores;
mod slot;
mod unreadable_host;
