//! Every reason why a rollout does not go on, and its wording.

use std::fmt;

use jiff::{Timestamp, Zoned};
use osupgrade_api::{Duration, Failure, IMAGE_URLS_SECRET};
use osupgrade_catalog::{KubernetesVersion, Version};

use crate::snapshot::{HookPoint, ReasonAndMessage, one_line};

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

impl FirstFailure {
    fn write(&self, f: &mut fmt::Formatter<'_>, why_it_halts: fmt::Arguments<'_>) -> fmt::Result {
        let Failure { node, reason, message } = &self.failure;
        let advice = match self.is_stuck {
            true => "fix the node, roll back, or label it osupgrade.dev/skip",
            false => "change spec.retryNonce to try again",
        };
        write!(f, "{node} {reason}: {message} ({why_it_halts}); {advice}")
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleting => write!(f, "being deleted, once its nodes are back in service"),
            Self::InvalidSpec(problem) => write!(f, "the spec cannot be used: {problem}"),
            Self::Paused => write!(f, "paused by spec.paused"),
            Self::CatalogLoading => write!(f, "reading the catalog"),
            Self::CatalogUnavailable(problem)
            | Self::CatalogInvalid(problem)
            | Self::NoPath(problem)
            | Self::NotOffered(ReasonAndMessage { message: problem, .. }) => f.write_str(problem),
            Self::Risk { version, name, message, node } => write!(
                f,
                "{version} has the risk {name} on {node}: {}; add it to spec.acceptRisks to go on",
                one_line(message, 512)
            ),
            Self::Failures { limit, allowed, count, first } => {
                first.write(f, format_args!("{} failed, {limit} allows {allowed}", nodes(*count)))
            }
            Self::OnlyFailed { group: None, count, first } => {
                first.write(f, format_args!("{} failed, and none is left to try", nodes(*count)))
            }
            Self::OnlyFailed { group: Some(group), first, .. } => {
                first.write(f, format_args!("no node of group {group} succeeded"))
            }
            Self::Freeze { name, until } => write!(f, "freeze {name} lasts until {until:.0}"),
            Self::Window { opens } => {
                write!(f, "the next window opens on {}", opens.strftime("%a %F at %H:%M %Q"))
            }
            Self::EmptyGroup { group } => write!(
                f,
                "group {group} has no node to upgrade, and holds up those after it; fix its \
                 nodeSelector or remove it"
            ),
            Self::Approval { group, version } => {
                write!(f, "group {group} needs approval: set spec.approvals.{group} to {version}")
            }
            Self::OldApproval { group, version } => write!(
                f,
                "{version} was rolled back, so its approval for group {group} counts again only \
                 after spec.retryNonce changes"
            ),
            Self::RolledBack { from, cause, not_back } => {
                let cause = cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
                match not_back.is_empty() {
                    true if cause.is_empty() => write!(
                        f,
                        "rolled back from {from}; set another target, or remove spec.rollbackFrom to try again"
                    ),
                    true => write!(
                        f,
                        "rolled back from {from}{cause}; set another target, or change spec.retryNonce to try again"
                    ),
                    false => write!(
                        f,
                        "the rollback from {from}{cause} is incomplete: {}; to go on with it once that \
                         is fixed, set spec.rollbackFrom to {from} and change spec.retryNonce",
                        listing(not_back)
                    ),
                }
            }
            Self::Soak { group, until } => write!(f, "group {group} soaks until {until:.0}"),
            Self::CheckFailing { name, node, cause, span } => {
                write!(f, "check {name} fails {node} if this lasts for {span}: {cause}")
            }
            Self::CheckUnknown { name, node, cause } => {
                write!(f, "check {name} holds the soak of {node}: {cause}")
            }
            Self::NodeNotStaged { node, cause } => write!(f, "{node}: {cause}"),
            Self::ImageUnavailable { node, others, cause, until } => {
                match until {
                    Some(until) => write!(f, "{node} waits for its image until {until:.0}")?,
                    None => write!(f, "{node} is trying again to get its image")?,
                }
                if *others > 0 {
                    write!(f, " ({others} more without theirs)")?;
                }
                write!(f, ": {cause}")
            }
            Self::ServingPeer { node, peer } => {
                write!(f, "{node} goes once {peer} has got the image from it")
            }
            Self::Unreachable { node } => write!(
                f,
                "{node} is unreachable; bring it back, or label it osupgrade.dev/skip to go on"
            ),
            Self::Budget { group, allowed, unavailable } => {
                let of_group = group.as_ref().map(|name| format!(" of group {name}"));
                let (of_group, out) = (of_group.unwrap_or_default(), listing(unavailable));
                write!(f, "maxUnavailable{of_group} is {allowed}, and is taken by {out}")
            }
            Self::Delay { node, until } => {
                write!(f, "the delayBetweenNodes after {node} lasts until {until:.0}")
            }
            Self::ControlPlane { out } => {
                write!(f, "control-plane nodes go one at a time, and {} is out", listing(out))
            }
            Self::ControlPlanePod { node, pod } => write!(
                f,
                "control-plane nodes go one at a time, and pod {pod} on {node} is not Ready"
            ),
            Self::NoFallback { node, message } => {
                write!(
                    f,
                    "{node}: {message}; no other node reboots until that is fixed or accepted"
                )
            }
            Self::KubeletSkew { node, version, kubelet, server } => write!(
                f,
                "{node} runs kubelet {kubelet} on {version}, which the API server at {server} does \
                 not support; roll back or upgrade the control plane, and give the catalog's entry \
                 its kubernetesVersion"
            ),
            Self::PriorityTie { node, other } => write!(
                f,
                "{node} is also selected by the OSUpgrade {other}, at the same priority, so neither \
                 moves it; change a nodeSelector or a priority"
            ),
            Self::PodNotEvictable { node, objection } => {
                write!(f, "{node} is not drained: {objection}")
            }
            Self::Hook { point, name, why } => write!(f, "{point} hook {name} cannot run: {why}"),
            Self::ImageUrls { node, error } => write!(
                f,
                "{node}: its image's URL has to go into the Secret {IMAGE_URLS_SECRET}: {error}"
            ),
            Self::AheadOfApiServer { node, next, server, is_bundled } => {
                let advice = match is_bundled {
                    true => "the control-plane nodes must go first",
                    false => "upgrade the control plane first, as with `kubeadm upgrade`",
                };
                write!(
                    f,
                    "{node} would get Kubernetes {next}, and the API server runs {server}; {advice}"
                )
            }
            Self::Topology { key, busy } => {
                write!(f, "one {key} goes at a time, and {busy:?} is not back yet")
            }
            Self::Skew { node, next, first, at } => {
                write!(f, "{node} would get Kubernetes {next}, so {first}, at {at}, must go first")
            }
            Self::Gate { name, span } if span.get().is_zero() => {
                write!(f, "gate {name} is closed: its query returns nothing")
            }
            Self::Gate { name, span } => {
                write!(f, "gate {name} is closed: its query has not held for {span}")
            }
            Self::GateFalse { name, node, object } => {
                write!(f, "gate {name} is closed for {node}: its expression is false for {object}")
            }
            Self::GateTooRecent { name, node, span } => {
                write!(
                    f,
                    "gate {name} is closed for {node}: its expression has not held for {span}"
                )
            }
            Self::GateError { name, error } => {
                write!(f, "gate {name} cannot be evaluated: {error}")
            }
        }
    }
}

fn nodes(count: usize) -> String {
    if count == 1 { "1 node".into() } else { format!("{count} nodes") }
}

/// The first few items, and how many more there are.
pub(crate) fn listing(items: &[impl fmt::Display]) -> String {
    const SHOWN: usize = 3;
    let shown = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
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

        let alerts = include_str!("../../../../charts/osupgrade/files/alerts.yaml");
        let selectors = alerts.split("osupgrade_wait{reason").skip(1);
        let listed = selectors.map(|rest| rest.split('"').nth(1).unwrap().split('|').collect());
        assert_eq!(listed.collect::<Vec<BTreeSet<_>>>(), [planned.clone(), planned]);
    }
}
