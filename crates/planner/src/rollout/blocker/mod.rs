//! Every reason why a rollout does not go on.

mod wording;

use jiff::{Timestamp, Zoned};
use osupgrade_api::{Duration, Failure};
use osupgrade_catalog::{KubernetesVersion, Version};

pub(crate) use self::wording::listing;
use crate::snapshot::{HookPoint, ReasonAndMessage};

/// Why no further node is disrupted now.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Blocker {
    Deleting,
    InvalidSpec(String),
    Paused,
    /// The catalog is still being read.
    CatalogLoading,
    /// The catalog's source cannot be read, which may be temporary.
    CatalogUnavailable(String),
    CatalogInvalid(String),
    /// The catalog does not offer the target.
    NotOffered(ReasonAndMessage),
    NoPath(String),
    Risk {
        version: Version,
        name: String,
        message: String,
        node: String,
    },
    Failures {
        limit: &'static str,
        allowed: usize,
        count: usize,
        first: FirstFailure,
    },
    /// Only failed nodes are left, in the rollout or in a group that others wait for.
    OnlyFailed {
        group: Option<String>,
        count: usize,
        first: FirstFailure,
    },
    /// No more nodes can go back. `cause` is the failure for which the controller took them back.
    RolledBack {
        from: Version,
        cause: Option<String>,
        not_back: Vec<String>,
    },
    /// The group has an approval from before this version was rolled back.
    OldApproval {
        group: String,
        version: Version,
    },
    /// An agent found in its trial that the boot script would not have fallen back.
    NoFallback {
        node: String,
        message: String,
    },
    /// A node has booted the image, and its kubelet turns out not to fit the API server.
    KubeletSkew {
        node: String,
        version: Version,
        kubelet: KubernetesVersion,
        server: KubernetesVersion,
    },
    PriorityTie {
        node: String,
        other: String,
    },
    Freeze {
        name: String,
        until: Timestamp,
    },
    Window {
        opens: Zoned,
    },
    EmptyGroup {
        group: String,
    },
    Approval {
        group: String,
        version: Version,
    },
    Soak {
        group: String,
        until: Timestamp,
    },
    /// A check speaks against a soaking node, but has not for all of its `for`.
    CheckFailing {
        name: String,
        node: String,
        cause: String,
        span: Duration,
    },
    /// A check has no data on a soaking node, or cannot be evaluated.
    CheckUnknown {
        name: String,
        node: String,
        cause: String,
    },
    NodeNotStaged {
        node: String,
        cause: String,
    },
    /// `until` is `None` while the node is trying again.
    ImageUnavailable {
        node: String,
        others: usize,
        cause: String,
        until: Option<Timestamp>,
    },
    ServingPeer {
        node: String,
        peer: String,
    },
    Unreachable {
        node: String,
    },
    Budget {
        group: Option<String>,
        allowed: usize,
        unavailable: Vec<String>,
    },
    Delay {
        node: String,
        until: Timestamp,
    },
    ControlPlane {
        out: Vec<String>,
    },
    ControlPlanePod {
        node: String,
        pod: String,
    },
    PodNotEvictable {
        node: String,
        objection: String,
    },
    /// A hook's CronJob cannot be read.
    Hook {
        point: HookPoint,
        name: String,
        why: String,
    },
    ImageUrls {
        node: String,
        error: String,
    },
    /// `is_bundled` says that the API server comes with the control-plane nodes' image.
    AheadOfApiServer {
        node: String,
        next: KubernetesVersion,
        server: KubernetesVersion,
        is_bundled: bool,
    },
    Topology {
        key: String,
        busy: String,
    },
    Skew {
        node: String,
        next: KubernetesVersion,
        first: String,
        at: KubernetesVersion,
    },
    Gate {
        name: String,
        span: Duration,
    },
    /// A gate's expression is false for this object.
    GateFalse {
        name: String,
        node: String,
        object: String,
    },
    /// A gate's expression is true, but has not been for all of its `for`.
    GateTooRecent {
        name: String,
        node: String,
        span: Duration,
    },
    GateError {
        name: String,
        error: String,
    },
}

impl Blocker {
    /// Whether the spec asks for this wait. The chart's alerts leave out the same reasons.
    pub(crate) fn is_planned(&self) -> bool {
        use Blocker::{Approval, Delay, Freeze, OldApproval, Soak, Window};
        matches!(
            self,
            Freeze { .. }
                | Window { .. }
                | Approval { .. }
                | OldApproval { .. }
                | Soak { .. }
                | Delay { .. }
        )
    }

    /// Whether the rollout is halted until someone fixes something.
    pub(crate) fn halts(&self) -> bool {
        matches!(
            self,
            Self::InvalidSpec(_)
                | Self::CatalogInvalid(_)
                | Self::NotOffered(_)
                | Self::NoPath(_)
                | Self::Failures { .. }
                | Self::OnlyFailed { .. }
                | Self::RolledBack { .. }
                | Self::NoFallback { .. }
                | Self::KubeletSkew { .. }
        )
    }

    /// How to get a rollback past this, where its own message does not say.
    pub(crate) fn way_out_of_rollback(&self) -> &'static str {
        match self {
            Self::Budget { .. } => "; bring a dead node back, or label it osupgrade.dev/skip",
            // A skipped control-plane node still counts as down, since etcd lacks its vote.
            Self::ControlPlane { .. } => {
                "; bring a dead node back, or remove it from etcd and delete its Node"
            }
            Self::Gate { .. } | Self::GateError { .. } | Self::GateFalse { .. } => {
                "; to go back in spite of it, give it skipOnRollback"
            }
            _ => "",
        }
    }

    /// Whether an upgrade of the API server would end it. No watch tells of that.
    pub(crate) fn depends_on_api_server(&self) -> bool {
        matches!(self, Self::AheadOfApiServer { .. } | Self::KubeletSkew { .. })
    }

    /// Whether a node that is draining may still reboot: it has its image, and needs no catalog.
    pub(crate) fn lets_drains_finish(&self) -> bool {
        matches!(self, Self::CatalogLoading | Self::CatalogUnavailable(_) | Self::CatalogInvalid(_))
    }

    pub(crate) fn reason(&self) -> &str {
        match self {
            Self::Deleting => "Deleting",
            Self::InvalidSpec(_) => "InvalidSpec",
            Self::Paused => "Paused",
            Self::CatalogLoading | Self::CatalogUnavailable(_) => "CatalogUnavailable",
            Self::CatalogInvalid(_) => "CatalogInvalid",
            Self::NotOffered(why) => why.reason.as_str(),
            Self::NoPath(_) => "NoUpgradePath",
            Self::Risk { .. } => "RiskNotAccepted",
            Self::Failures { .. } => "TooManyFailures",
            Self::OnlyFailed { .. } => "NodesFailed",
            Self::Freeze { .. } => "Frozen",
            Self::Window { .. } => "OutsideWindow",
            Self::EmptyGroup { .. } => "EmptyGroup",
            Self::Approval { .. } | Self::OldApproval { .. } => "ApprovalRequired",
            Self::RolledBack { not_back, .. } if not_back.is_empty() => "RolledBack",
            Self::RolledBack { .. } => "RollbackIncomplete",
            Self::Soak { .. } => "Soaking",
            Self::CheckFailing { .. } => "CheckFailing",
            Self::CheckUnknown { .. } => "CheckUnknown",
            Self::NodeNotStaged { .. } => "NodeNotStaged",
            Self::ImageUnavailable { .. } => "ImageUnavailable",
            Self::ServingPeer { .. } => "ServingPeer",
            Self::Unreachable { .. } => "NodeUnreachable",
            Self::Budget { .. } => "BudgetExhausted",
            Self::Delay { .. } => "DelayBetweenNodes",
            Self::NoFallback { .. } => osupgrade_api::reason::NO_FALLBACK,
            Self::KubeletSkew { .. } => "KubeletSkew",
            Self::PriorityTie { .. } => "PriorityTie",
            Self::PodNotEvictable { .. } => "PodNotEvictable",
            Self::Hook { .. } => "HookUnavailable",
            Self::ImageUrls { .. } => "SyncFailed",
            Self::ControlPlane { .. } | Self::ControlPlanePod { .. } => "ControlPlaneUnavailable",
            Self::Topology { .. } => "OtherDomainDisrupted",
            Self::Skew { .. } | Self::AheadOfApiServer { .. } => "VersionSkew",
            Self::Gate { .. } | Self::GateFalse { .. } | Self::GateTooRecent { .. } => "GateClosed",
            Self::GateError { .. } => "GateUnknown",
        }
    }
}

/// The failure that a halt names.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FirstFailure {
    pub(super) failure: Failure,
    /// Whether the node is still locked and past its deadline. A new `retryNonce` does not help then.
    pub(super) is_stuck: bool,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_charts_alerts_leave_out_the_planned_waits_and_no_others() {
        let (name, until) = (String::new, Timestamp::UNIX_EPOCH);
        let version = || "v1".parse().unwrap();
        let waits = [
            Blocker::Freeze { name: name(), until },
            Blocker::Window { opens: Zoned::default() },
            Blocker::Approval { group: name(), version: version() },
            Blocker::OldApproval { group: name(), version: version() },
            Blocker::Soak { group: name(), until },
            Blocker::Delay { node: name(), until },
            Blocker::ImageUnavailable { node: name(), others: 0, cause: name(), until: None },
            Blocker::CatalogUnavailable(name()),
            Blocker::NodeNotStaged { node: name(), cause: name() },
            Blocker::Budget { group: None, allowed: 1, unavailable: Vec::new() },
            Blocker::Gate { name: name(), span: Duration::default() },
        ];
        let planned: BTreeSet<_> =
            waits.iter().filter(|w| w.is_planned()).map(Blocker::reason).collect();

        let alerts = include_str!("../../../../../charts/osupgrade/files/alerts.yaml");
        let selectors = alerts.split("osupgrade_wait{reason").skip(1);
        let listed = selectors.map(|rest| rest.split('"').nth(1).unwrap().split('|').collect());
        assert_eq!(listed.collect::<Vec<BTreeSet<_>>>(), [planned.clone(), planned]);
    }
}
