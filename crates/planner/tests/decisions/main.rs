//! The planner's decisions over time, in a simulated cluster of plain values. What needs a real API
//! server is in the end-to-end suites, and races are in the model.

#![expect(clippy::unwrap_used, reason = "a panic in the simulated cluster fails its test")]

mod admission;
mod budget;
mod catalogs;
mod changes;
mod checks;
mod cluster;
mod control_plane;
mod delay;
mod drain;
mod failures;
mod gates;
mod groups;
mod history;
mod hooks;
mod membership;
mod missing_images;
mod notifications;
mod object_gates;
mod pace;
mod pod_data;
mod recall;
mod restores;
mod retries;
mod rollback;
mod schedule;
mod settling;
mod sites;
mod skew;
mod stale_catalogs;
mod status;
mod urgent;
