//! The controller of osupgrade. Internal: this interface may change in any release.
//!
//! One pass observes the cluster into a [`fleet::Fleet`], decides in the pure [`plan::plan`], and
//! makes one attempt at each [`plan::Action`]. All upgrades are planned together, since they share
//! the nodes and the ledger of claims.

mod cluster;
mod daemon;
pub mod fleet;
pub mod plan;
mod status;

pub use cluster::preview::{PreviewError, preview};
pub use daemon::{Options, run};
