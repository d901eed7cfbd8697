//! What the controller knows of the cluster, as plain values with only the fields that it needs.

mod cluster;
mod fresh;
mod locks;
mod node;
mod pod;
mod progress;
mod query;
mod reason;
mod time;
mod upgrade;

pub use cluster::ClusterSnapshot;
pub(crate) use fresh::{Fresh, Gone, Seen};
pub use locks::{DisruptionLocks, LockStep, NodeLock};
pub use node::{DisruptionProtection, Health, LockAnnotation, ManagedNodeFields, Node};
pub use pod::{Eviction, Pdb, Pod, PodKind, PodList};
pub use progress::{AgentReport, ControllerState, NodeProgress, Unlocked};
pub(crate) use query::Needs;
pub use query::{GateAnswer, PromQuery, Query};
pub use reason::ReasonAndMessage;
pub(crate) use time::after;
pub use upgrade::{CatalogState, Upgrade};
