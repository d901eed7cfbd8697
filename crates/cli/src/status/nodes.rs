//! Where each node stands, from its own report and from what the controller adds.

use osupgrade_api::{Hold, OSUpgrade, OSUpgradeProgress, OSUpgradeStatus, Phase, reason};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Row {
    pub kind: Kind,
    pub node: String,
    pub current: String,
    pub state: String,
    /// Bytes done and bytes in all, of the step in hand.
    pub bytes: Option<(u64, Option<u64>)>,
    pub message: String,
}

/// In the order in which nodes need attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Failed,
    Disrupted,
    Working,
    Staged,
    Pending,
    Done,
    Skipped,
}

/// In the order of the nodes' names.
pub(super) fn rows<'a>(
    upgrade: &OSUpgrade,
    children: impl IntoIterator<Item = &'a OSUpgradeProgress>,
) -> Vec<Row> {
    let whole = upgrade.status.clone().unwrap_or_default();
    let mut rows: Vec<_> = children.into_iter().map(|child| row(child, &whole)).collect();
    // A node that the catalog has no image for fails without ever getting a child.
    for failure in &whole.failures {
        if !rows.iter().any(|row| row.node == failure.node) {
            let mut child = OSUpgradeProgress::default();
            child.spec.node_name.clone_from(&failure.node);
            rows.push(row(&child, &whole));
        }
    }
    rows.sort_by(|a, b| a.node.cmp(&b.node));
    rows
}

fn row(child: &OSUpgradeProgress, whole: &OSUpgradeStatus) -> Row {
    let node = &child.spec.node_name;
    let own = child.current_status();
    let failure = whole.failures.iter().find(|failure| failure.node == *node);
    let disruption = whole.disrupted.iter().find(|disruption| disruption.node == *node);
    let (kind, state, message) = match (failure, disruption, own) {
        (Some(failure), ..) => (Kind::Failed, failure.reason.clone(), failure.message.clone()),
        (_, Some(out), _) => (Kind::Disrupted, out.step.to_string(), out.message.clone()),
        (.., None) => (Kind::Pending, "Pending".into(), "its agent has not reported yet".into()),
        (.., Some(own)) => {
            let (kind, state) = match own.phase {
                _ if own.reason == reason::DOWNGRADE_NOT_ALLOWED => (Kind::Skipped, "Skipped"),
                Phase::Failed | Phase::Rejected => (Kind::Failed, own.reason.as_str()),
                Phase::Downloading => (Kind::Working, "Downloading"),
                Phase::Writing => (Kind::Working, "Writing"),
                Phase::Verifying => (Kind::Working, "Verifying"),
                Phase::Staged => (Kind::Staged, "Staged"),
                Phase::Rebooting => (Kind::Disrupted, "Rebooting"),
                Phase::Completed => (Kind::Done, "Done"),
                _ if child.spec.hold_at == Some(Hold::Download) => (Kind::Pending, "Pending"),
                _ => (Kind::Working, "Starting"),
            };
            (kind, state.to_owned(), own.message.clone())
        }
    };
    let bytes = own.and_then(|own| Some((own.bytes_done?, own.bytes_total)));
    let current = child.status.as_ref().map(|status| status.current_version.clone());
    Row { kind, node: node.clone(), current: current.unwrap_or_default(), state, bytes, message }
}
