//! Decides what the controller does next. It has no client and no clock: a [`ClusterSnapshot`] and
//! the time go in, and a [`Plan`] comes out. Internal to osupgrade: its interface may change in any
//! release.
//!
//! There are four layers, and each imports only from those before it:
//!
//! 1. [`snapshot`] has the inputs, as plain values.
//! 2. `rollout` works out where each OSUpgrade and each of its nodes stands. It changes nothing.
//! 3. `decide` chooses the writes.
//! 4. [`status`] describes the result.
//!
//! The snapshot may be out of date, and an old leader may still be writing. Three rules keep that safe:
//!
//! - Every write names the `resourceVersion` that it was decided on, except for evictions and the
//!   Jobs of hooks. Those are safe to repeat.
//! - A write that rests on several objects needs them freshly read from the API server. The
//!   functions in `decide/write.rs` take the proof of that as an argument.
//! - Before it frees a node's lock, the controller updates the Node and its OSUpgradeProgress. Both
//!   get a new `resourceVersion`, so a late write from an old leader fails with 409.
//!
//! The caller answers the plan's `needs`, and plans again with the same `now` until none is left. It
//! then attempts the actions, in any order. It is safe to carry out any part of any plan.

mod decide;
mod preview;
mod rollout;
pub mod snapshot;
pub mod status;

use std::collections::{BTreeMap, BTreeSet};

pub use decide::{Action, NewJob};
use jiff::Timestamp;
pub use preview::{
    GatePreview, GroupPreview, HookPreview, NodePreview, NodeWayBack, Preview, SkippedNode,
    WayBack, gate_queries, preview, ways_back,
};
pub use rollout::names::label_value;
pub use rollout::{VERSION_BLOCKED, awaits_retry, owners, records_nonce};

use self::snapshot::{ClusterSnapshot, Query};
use self::status::UpgradeReport;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// What to find out before planning again.
    pub needs: BTreeSet<Query>,
    pub actions: Vec<Action>,
    /// By the name of the OSUpgrade. One whose catalog is still being read has no report.
    pub reports: BTreeMap<String, UpgradeReport>,
    /// When to plan again, even if nothing in the cluster changes.
    pub recheck: Option<Timestamp>,
}

/// Plans all OSUpgrades together, since they share the nodes and the disruption locks.
pub fn plan(cluster: &ClusterSnapshot, now: Timestamp) -> Plan {
    let rollouts = rollout::evaluate(cluster, now);
    let decisions = decide::all(cluster, &rollouts, now);
    let reports = status::compute(cluster, &rollouts, &decisions, now);

    let changes = rollouts.iter().filter_map(|rollout| rollout.next_change);
    let recheck = changes.chain(decisions.recheck()).min();
    let (needs, actions) = decisions.finish();
    Plan { needs, actions, reports, recheck }
}
