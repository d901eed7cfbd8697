//! What the status says of each [`Blocker`]: the object that is in the way, and what to do.

use std::fmt;

use osupgrade_api::{Failure, IMAGE_URLS_SECRET};

use super::{Blocker, FirstFailure};
use crate::snapshot::{ReasonAndMessage, one_line};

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
