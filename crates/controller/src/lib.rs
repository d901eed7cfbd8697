//! The controller of osupgrade: the loop around the planner, and the writes. Internal to osupgrade:
//! its interface may change in any release.
//!
//! Start at `reconcile.rs`, which has one pass of that loop.

mod apply;
mod blocked_versions;
mod cache;
mod catalog_copies;
mod catalogs;
mod daemon;
mod events;
mod gates;
mod hooks;
mod image_urls;
mod leader;
mod locks;
mod metrics;
mod node_patch;
mod reconcile;
mod reporter;
mod retries;
mod webhook;

pub use daemon::{Options, run};
