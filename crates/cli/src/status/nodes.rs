//! Where each node stands, from its own report and from what the controller adds.

use osupgrade_api::{Hold, OSUpgrade, OSUpgradeProgress, OSUpgradeStatus, Phase, reason};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NodeRow {
    pub category: Category,
    pub node: String,
    pub current: String,
    pub state: String,
    /// Bytes done and bytes in all, of the download, write or verification in progress.
    pub bytes: Option<(u64, Option<u64>)>,
    pub message: String,
}

/// Sorted by how much a node needs attention: a short listing keeps the first ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Category {
    Failed,
    Disrupted,
    Working,
    Staged,
    Pending,
    Done,
    Skipped,
}

/// One row for each node, sorted by the node's name.
pub(super) fn rows<'a>(
    upgrade: &OSUpgrade,
    progresses: impl IntoIterator<Item = &'a OSUpgradeProgress>,
) -> Vec<NodeRow> {
    let upgrade_status = upgrade.status.clone().unwrap_or_default();
    let mut rows: Vec<_> =
        progresses.into_iter().map(|progress| row(progress, &upgrade_status)).collect();
    // A node that the catalog has no image for fails before it gets an OSUpgradeProgress.
    for failure in &upgrade_status.failures {
        if !rows.iter().any(|row| row.node == failure.node) {
            let mut progress = OSUpgradeProgress::default();
            progress.spec.node_name.clone_from(&failure.node);
            rows.push(row(&progress, &upgrade_status));
        }
    }
    rows.sort_by(|a, b| a.node.cmp(&b.node));
    rows
}

fn row(progress: &OSUpgradeProgress, upgrade_status: &OSUpgradeStatus) -> NodeRow {
    let node = &progress.spec.node_name;
    let reported = progress.current_status();
    let failure = upgrade_status.failures.iter().find(|failure| failure.node == *node);
    let disruption = upgrade_status.disrupted.iter().find(|disruption| disruption.node == *node);
    // A rollback skips a node that has staged the image, and its agent still waits for its turn.
    let skipped = upgrade_status.skipped.iter().find(|skipped| skipped.node == *node);
    let (category, state, message) = match (failure, disruption, skipped, reported) {
        (Some(failure), ..) => (Category::Failed, failure.reason.clone(), failure.message.clone()),
        (_, Some(disruption), ..) => {
            (Category::Disrupted, disruption.step.to_string(), disruption.message.clone())
        }
        (_, _, Some(skipped), _) => (Category::Skipped, "Skipped".into(), skipped.message.clone()),
        (.., None) => {
            (Category::Pending, "Pending".into(), "its agent has not reported yet".into())
        }
        (.., Some(reported)) => {
            let (category, state) = match reported.phase {
                _ if reported.reason == reason::DOWNGRADE_NOT_ALLOWED => {
                    (Category::Skipped, "Skipped")
                }
                // The OSUpgrade does not list it as failed, because it will try again.
                Phase::Failed
                    if reported.reason == reason::DOWNLOAD_FAILED
                        && upgrade_status.nodes.awaiting_image > 0 =>
                {
                    (Category::Pending, "Waiting")
                }
                Phase::Failed | Phase::Rejected => (Category::Failed, reported.reason.as_str()),
                Phase::Downloading => (Category::Working, "Downloading"),
                Phase::Writing => (Category::Working, "Writing"),
                Phase::Verifying => (Category::Working, "Verifying"),
                Phase::Staged => (Category::Staged, "Staged"),
                Phase::Rebooting => (Category::Disrupted, "Rebooting"),
                Phase::Completed => (Category::Done, "Done"),
                _ if progress.spec.hold_at == Some(Hold::Download) => {
                    (Category::Pending, "Pending")
                }
                _ => (Category::Working, "Starting"),
            };
            (category, state.to_owned(), reported.message.clone())
        }
    };
    let bytes = reported.and_then(|reported| Some((reported.bytes_done?, reported.bytes_total)));
    let current = progress.status.as_ref().map(|status| status.current_version.clone());
    NodeRow {
        category,
        node: node.clone(),
        current: current.unwrap_or_default(),
        state,
        bytes,
        message,
    }
}
