//! The agent's decisions, on a simulated node. No test here waits, or touches a file or a socket.

mod before_reboot;
mod inventory;
mod node;
mod on_trial;
mod requests;
mod restores;
mod slot;
mod switches;
mod unreadable_host;
