//! Works out where each OSUpgrade and each of its nodes stands. Nothing here plans a write.

mod blocker;
pub(crate) mod boot;
mod budget;
pub(crate) mod control_plane;
mod delay;
mod direction;
mod evaluate;
mod failures;
mod groups;
pub(crate) mod names;
mod node;
mod node_state;
pub(crate) mod order;
mod outages;
mod ownership;
mod path;
pub(crate) mod pods;
mod schedule;
mod skew;
mod state;
mod target;
pub(crate) mod waiting;
mod way_back;

pub(crate) use blocker::{Blocker, listing};
pub(crate) use budget::Budget;
pub(crate) use evaluate::evaluate;
pub(crate) use groups::Group;
pub(crate) use node::RolloutNode;
pub(crate) use node_state::{FailureLimit, NodeState, SkipReason};
pub use ownership::owners;
pub(crate) use path::{Hop, open_risks};
pub(crate) use skew::KubeletVersions;
pub(crate) use state::RolloutState;
pub use target::VERSION_BLOCKED;
pub use way_back::awaits_retry;
pub(crate) use way_back::{Rollback, Stays};
