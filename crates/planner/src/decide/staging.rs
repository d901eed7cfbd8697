//! The nodes that are in service: gives each an OSUpgradeProgress for the current target, lets a few
//! download at a time, stops those that stall, and starts those over that could not get their image.

use jiff::Timestamp;
use osupgrade_api::Hold;
use osupgrade_catalog::Version;

use super::assign::assign;
use super::decisions::Decisions;
use super::image_urls::{Redacted, RolloutImages};
use super::sites::Sites;
use super::{soak, write};
use crate::rollout::{Blocker, Hop, NodeState, RolloutNode, RolloutState, missing_image, names};
use crate::snapshot::{
    ClusterSnapshot, ControllerState, LockStep, NodeProgress, Query, ReasonAndMessage, after,
};

/// `batch` is how many OSUpgradeProgresses may be created or rewritten in this plan.
pub(super) fn decide<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &'a RolloutState<'a>,
    images: &RolloutImages<'_>,
    sites: &mut Sites<'a>,
    batch: usize,
) {
    let (cluster, upgrade, now) = (decisions.cluster, rollout.upgrade, decisions.now);
    if upgrade.deleting || !upgrade.has_finalizer() || upgrade.undecodable.is_some() {
        return;
    }
    let (mut outdated, mut edits, mut checked) = (Vec::new(), Vec::new(), Vec::new());
    for node in rollout.nodes.iter().filter(|node| may_be_written(cluster, rollout, node)) {
        let next = rollout.path.hop(node.node).and_then(|hop| Next::of(hop, images));
        let stored = node.progress.and_then(|progress| progress.spec.image.as_ref());
        let redacted = stored.and_then(|stored| Redacted::of_stored(&upgrade.uid, stored));
        match (node.progress, next, redacted) {
            // An agent of 0.1 cannot read the Secret. A pause keeps its URL until it is replaced.
            (Some(progress), _, Some(_)) if upgrade.spec.paused && !progress.is_finished() => {
                supervise(decisions, rollout, node, progress);
            }
            (_, Some(next), _)
                if node.may_be_moved() && is_outdated(rollout, node, next.image, now) =>
            {
                outdated.push((node, next));
            }
            (Some(progress), _, Some(r)) if progress.is_finished() || r.is_in_secret(cluster) => {
                edits.push(write::redact_image(progress, r.image));
            }
            (Some(progress), ..) if matches!(node.state, NodeState::AwaitingImage { .. }) => {
                if progress.state.download_failed.is_none() {
                    let state =
                        ControllerState { download_failed: Some(now), ..progress.state.clone() };
                    edits.push(write::remember(progress, state));
                }
            }
            (Some(progress), ..) if node.state == NodeState::Checked => {
                checked.push((node, progress))
            }
            (Some(progress), ..) => supervise(decisions, rollout, node, progress),
            (None, ..) => {}
        }
    }
    edits.into_iter().take(batch).for_each(|write| decisions.write(write));
    assign_all(decisions, rollout, outdated, batch);
    start_downloads(decisions, rollout, sites, checked);
}

/// What a node's OSUpgradeProgress should ask for.
#[derive(Clone, Copy)]
struct Next<'a> {
    version: &'a Version,
    image: Option<&'a Redacted>,
}

impl<'a> Next<'a> {
    /// `None` if the node has no need of the hop's image.
    fn of(hop: Hop<'a>, images: &'a RolloutImages<'_>) -> Option<Self> {
        let image = match hop.image {
            Some(image) => Some(images.get(image)?),
            None => None,
        };
        Some(Self { version: hop.version, image })
    }

    fn is_in_secret(&self, cluster: &ClusterSnapshot) -> bool {
        self.image.is_none_or(|image| image.is_in_secret(cluster))
    }
}

/// Whether this stage may write the node's OSUpgradeProgress: its agent is held, and no step of a
/// disruption is working on it.
fn may_be_written(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
) -> bool {
    let Some(progress) = node.progress else { return node.is_owned() };
    let lock = cluster.locks.by_node.get(&node.node.uid).filter(|l| l.progress_uid == progress.uid);
    // A node that stays unhealthy after its reboot may get another target, such as a rollback's.
    let is_free = lock.map_or(progress.spec.hold_at.is_some(), |lock| {
        lock.step == LockStep::PostBoot && lock.hooks.running.is_none()
    });
    node.is_owned()
        && is_free
        && !progress.rebooting
        && !progress.deleting
        && progress.state.generation <= rollout.upgrade.generation
}

/// A node follows the catalog's entry until its download begins, and keeps that image from then on.
fn is_outdated(
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    image: Option<&Redacted>,
    now: Timestamp,
) -> bool {
    let has_other_image = |progress: &NodeProgress| {
        progress.spec.hold_at == Some(Hold::Download)
            && matches!(node.state, NodeState::Checking | NodeState::Checked)
            && !progress.state.is_way_back
            && image.is_some_and(|image| progress.spec.image.as_ref() != Some(&image.image))
    };
    node.state == NodeState::Unassigned
        || node.progress.is_some_and(|p| p.state.is_way_back != node.direction.is_way_back)
        || !node.has_seen_nonce(&rollout.spec.retry_nonce)
        || node.progress.is_some_and(has_other_image)
        || (rollout.stop.is_none() && missing_image::is_due(node, now))
}

fn assign_all<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &'a RolloutState<'a>,
    mut outdated: Vec<(&RolloutNode<'_>, Next<'_>)>,
    batch: usize,
) {
    let (cluster, upgrade, now) = (decisions.cluster, rollout.upgrade, decisions.now);
    let no_url = outdated.iter().find(|(_, next)| !next.is_in_secret(cluster));
    if let (Some((node, _)), Some(error)) = (no_url, cluster.failed_queries.get(&Query::ImageUrls))
    {
        let blocker = Blocker::ImageUrls { node: node.name().into(), error: error.clone() };
        decisions.blockers.insert(&upgrade.name, blocker);
    }
    outdated.retain(|(_, next)| next.is_in_secret(cluster));
    let is_name_free = |node: &RolloutNode<'_>| {
        node.progress.is_some()
            || !cluster.progresses.contains_key(&names::progress_name(upgrade, node.node))
    };
    let mut next =
        outdated.into_iter().filter(|(node, _)| is_name_free(node)).take(batch).peekable();
    if next.peek().is_none() {
        return;
    }
    // Someone who deletes an OSUpgradeProgress to retry its node may just have fixed the catalog.
    if let Err(needs) = rollout.require_recent_catalog(cluster.last_progress_removal, now) {
        return decisions.need(needs);
    }
    for (node, Next { version, image }) in next {
        let write = assign(rollout, node, version, image.map(|image| &image.image), now);
        // The start of a rollback changes no generation, so a stale OSUpgrade would look like its end.
        let turns_forward =
            node.progress.is_some_and(|p| p.state.is_way_back) && !node.direction.is_way_back;
        match turns_forward {
            true => decisions.write_or_need(cluster.fresh(node.node).map(|_| write)),
            false => decisions.write(write),
        }
    }
}

fn start_downloads<'a>(
    decisions: &mut Decisions<'_>,
    rollout: &RolloutState<'_>,
    sites: &mut Sites<'a>,
    mut checked: Vec<(&'a RolloutNode<'a>, &NodeProgress)>,
) {
    checked.retain(|(node, _)| node.may_be_moved());
    let staging = rollout.nodes.iter().filter(|node| node.state == NodeState::Staging).count();
    let room = (rollout.spec.rollout.max_staging as usize).saturating_sub(staging);
    if rollout.stop.is_some() || room == 0 || checked.is_empty() {
        return;
    }
    // A download overwrites the slot that the node could go back to, so it too needs a recent catalog.
    if let Err(needs) = rollout.require_recent_catalog(None, decisions.now) {
        return decisions.need(needs);
    }
    // A node whose download has failed goes to the end of the line. Otherwise a few that always
    // stall would take turns with each other, and no other node would ever download.
    checked.sort_by_key(|(node, progress)| {
        let failed = progress.state.earlier_download_failed;
        (failed, node.group, !node.node.is_control_plane(), node.domain)
    });
    let starting =
        checked.into_iter().filter_map(|(n, progress)| Some((progress, sites.start(n)?)));
    for (progress, peers) in starting.take(room) {
        decisions.write(write::allow_download(progress, &peers));
    }
}

/// Records the failures that only the controller can see.
fn supervise(
    decisions: &mut Decisions<'_>,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    progress: &NodeProgress,
) {
    let (cluster, now) = (decisions.cluster, decisions.now);
    let deadline = rollout.spec.rollout.progress_deadline;
    let due = after(progress.progressed, deadline.get());
    match node.state {
        NodeState::Checking | NodeState::Staging if now < due => decisions.recheck_at(due),
        NodeState::Checking | NodeState::Staging => {
            let message = format!("no progress for {deadline}: {}", node.agent_message());
            let reason = missing_image::reason_for_stall(&rollout.spec.rollout, progress);
            let why = ReasonAndMessage::new(reason, message);
            decisions
                .write_or_need(cluster.fresh(node.node).map(|n| write::abort(n, progress, why)));
        }
        NodeState::Soaking { until } => soak::decide(decisions, rollout, node, progress, until),
        _ => {}
    }
}
