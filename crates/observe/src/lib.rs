//! Reads a cluster, its catalogs and Prometheus into the planner's snapshot. It never writes, so both
//! the controller and the plugin's preview use it. Internal to osupgrade: its interface may change in
//! any release.
//!
//! A client's default namespace must be the one that osupgrade is installed in.

mod catalog;
pub mod decode;
mod error;
pub mod gate;
pub mod object;
mod preview;
pub mod query;

pub use catalog::{CatalogReader, Contact, copy as catalog_copy};
pub use error::Error;
pub use preview::{preview, ways_back};

/// How many calls to the API server are in flight at once.
pub const CONCURRENCY: usize = 16;
