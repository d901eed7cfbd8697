//! The test bed of osupgrade: a real control plane, simulated machines that run the shipped agent,
//! and the shipped controller. It is internal, and serves the end-to-end tests and the demo.
//!
//! ```no_run
//! use osupgrade_testbed::{Bed, Slot, json};
//!
//! # async fn example() {
//! let bed = Bed::new().await;
//! let [first, second] = bed.machines().await;
//! bed.controller().start().await;
//!
//! bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
//! bed.wait_for_phase("fleet", "Completed").await;
//!
//! assert_eq!((first.slot(), second.version()), (Slot::B, "v2.0.0".into()));
//! # }
//! ```
//!
//! What a test calls panics on failure, with the cause, and so needs no `unwrap`.

mod bed;
pub mod cluster;
mod controller;
mod daemon;
pub mod dist;
pub mod http;
mod image;
mod image_server;
mod lan;
mod machine;
mod objects;
mod output;
pub mod process;
mod prometheus;
mod proxy;
mod registry;
pub mod tools;
pub mod vm;
mod wait;

pub use serde_json::json;

pub use bed::Bed;
pub use bed::resources::{condition, cordoned, status};
pub use bed::workloads::SAFE_TO_EVICT_ANNOTATION;
pub use cluster::{Account, Call, Setup};
pub use controller::ControllerBuilder;
pub use daemon::Daemon;
pub use image::Image;
pub use image_server::{Download, Fault, ImageServer, Published, catalog};
pub use lan::Lan;
pub use machine::{
    END_ANNOTATION, Machine, MachineBuilder, OnReboot, RealNode, STOP_SECONDS_ANNOTATION, Slot,
    UNREADY_ANNOTATION, Variables,
};
pub use objects::parse_yaml;
pub use output::Output;
pub use prometheus::Prometheus;
pub use proxy::{ApiProxy, ApiRequest, Verdict};
pub use registry::Registry;
pub use wait::{Object, Recording, TIMEOUT, wait_for, wait_until, within_timeout};

/// The namespace that the operator runs in.
pub const NAMESPACE: &str = "osupgrade-system";
