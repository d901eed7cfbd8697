//! What the controller knows of the cluster, as plain values with only the fields that it needs.

mod cluster;
mod fresh;
mod hooks;
mod inventory;
mod locks;
mod node;
mod object_gate;
mod pod;
mod progress;
mod query;
mod reason;
mod staging_position;
mod stale_catalog;
mod time;
mod upgrade;

pub use cluster::ClusterSnapshot;
pub(crate) use fresh::{Fresh, FreshLock, Gone, Seen};
pub use hooks::{
    CronJobAnswer, HookPoint, HookState, Job, JobAnswer, JobRef, JobState, OwedHooks, RunningHook,
    TurnOutcome,
};
pub use inventory::{Inventory, LastMove};
pub use locks::{DisruptionLocks, LockStep, NodeLock};
pub use node::{DisruptionProtection, Health, LockAnnotation, ManagedNodeFields, Node};
pub use object_gate::{ObjectAnswer, ObjectGateState, ObjectQuery, Verdict, Verdicts};
pub use pod::{Eviction, Pdb, Pod, PodKind, PodList, PodOwner, Workload};
pub use progress::{
    AgentReport, ControllerState, NodeProgress, Origin, ReadyPod, SoakBaseline, Unlocked,
};
pub(crate) use query::Needs;
pub use query::{Attachment, Attachments, GateAnswer, ImageUrls, PromQuery, Query};
pub(crate) use reason::one_line;
pub use reason::{Reason, ReasonAndMessage};
pub use staging_position::StagingPosition;
pub use stale_catalog::StaleCatalog;
pub(crate) use time::after;
pub use upgrade::{CatalogRead, CatalogState, Upgrade};
