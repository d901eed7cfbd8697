//! The custom resources of osupgrade: [`OSUpgrade`], which an admin writes,
//! [`OSUpgradeProgress`], which is one node's part in it, and [`OSNode`], which says what a node runs.
//!
//! Later releases add fields and enum variants. Fill structs with `..Default::default()`:
//!
//! ```
//! use osupgrade_api::{CatalogSource, OSUpgrade, OSUpgradeSpec};
//!
//! let upgrade = OSUpgrade::new("fleet", OSUpgradeSpec {
//!     desired_version: "v1.35.3".into(),
//!     catalog: CatalogSource {
//!         url: "https://images.example.com/catalog.yaml".into(),
//!         ..Default::default()
//!     },
//!     ..Default::default()
//! });
//! assert_eq!(upgrade.spec.rollout.max_staging, 10);
//! ```
//!
//! The doc comments on fields are what `kubectl explain` prints, so they speak to an admin.

mod amount;
pub mod condition;
mod crd;
mod duration;
mod image;
pub mod label;
mod node;
mod progress;
pub mod reason;
mod selector;
mod upgrade;

pub use amount::Amount;
pub use crd::crds;
pub use duration::Duration;
pub use image::{FileRef, IMAGE_URLS_SECRET, ImageRef, IndexRef, PartRef, Staged, StagedPartRef};
pub use node::{
    AttemptOutcome, IdleSlot, IdleSlotState, NodeAttempt, OSNode, OSNodeSpec, OSNodeStatus,
};
pub use progress::{
    Abort, Attempt, Hold, OSUpgradeProgress, OSUpgradeProgressSpec, OSUpgradeProgressStatus, Phase,
    SourceRef,
};
pub use selector::{LabelOperator, LabelRequirement, LabelSelector};
pub use upgrade::check::Check;
pub use upgrade::drain::{Drain, OnTimeout};
pub use upgrade::gate::{Gate, GateObject};
pub use upgrade::hooks::{CronJobRef, Hook, Hooks};
pub use upgrade::rollback::{OnFailure, RollbackStatus, RolledBack};
pub use upgrade::rollout::{Day, Freeze, Group, Rollout, Window};
pub use upgrade::status::{
    BlockedVersion, ConditionalUpdate, Disruption, DisruptionStep, Failure, GroupStatus,
    HistoryEntry, HistoryState, NodeCounts, OSUpgradeStatus, Risk, SkippedNode, StaleCatalog,
    UpgradePhase, VersionStatus,
};
pub use upgrade::urgent::Urgent;
pub use upgrade::{CatalogSource, ConfigMapRef, OSUpgrade, OSUpgradeSpec, SecretRef};
