//! The nodes that run a version which the catalog blocks.

use osupgrade_api::BlockedVersion;
use osupgrade_catalog::Version;

use crate::rollout::{RolloutNode, RolloutState, listing};
use crate::snapshot::CatalogState;

const LISTED: usize = 20;

pub(super) struct Recall {
    pub(super) versions: Vec<BlockedVersion>,
    /// Names the nodes, and the way out if they will not leave by themselves.
    pub(super) message: String,
}

impl Recall {
    /// `None` if no node runs a blocked version.
    pub(super) fn of(rollout: &RolloutState<'_>) -> Option<Self> {
        let upgrade = rollout.upgrade;
        let is_blocked = |version: &Version| match &upgrade.catalog {
            CatalogState::Ready(catalog) => catalog.is_blocked(version),
            // A catalog that cannot be read has lifted no block.
            _ => (upgrade.status.blocked_versions.iter())
                .any(|known| known.version.parse().as_ref() == Ok(version)),
        };
        let owned = rollout.nodes.iter().filter(|node| node.is_owned());
        let nodes: Vec<_> = owned.filter(|n| n.running_version().is_some_and(is_blocked)).collect();
        let mut running: Vec<_> = nodes.iter().filter_map(|node| node.running_version()).collect();
        running.sort_by(|a, b| b.total_cmp(a));
        let versions = (running.chunk_by(|a, b| a == b).take(LISTED))
            .map(|same| BlockedVersion { version: same[0].to_string(), nodes: same.len() });
        let versions: Vec<_> = versions.collect();

        let names = Vec::from_iter(nodes.iter().copied().map(RolloutNode::name));
        let verb = match names.len() {
            0 => return None,
            1 => "runs",
            _ => "run",
        };
        let has_consent = rollout.spec.allow_downgrade_from_blocked;
        let advice = match &rollout.target.version {
            _ if rollout.target.rollback.is_some() => String::new(),
            Some(target) if is_blocked(target) && has_consent => "; choose another target".into(),
            Some(target) if is_blocked(target) => {
                "; choose another target, and set spec.allowDowngradeFromBlocked if it is an \
                 earlier one"
                    .into()
            }
            Some(target) if !has_consent && nodes.iter().any(|node| !node.is_configured()) => {
                format!("; set spec.allowDowngradeFromBlocked to go back to {target}")
            }
            _ => String::new(),
        };
        let blocked = listing(&Vec::from_iter(versions.iter().map(|blocked| &blocked.version)));
        let message =
            format!("{} {verb} {blocked}, which the catalog blocks{advice}", listing(&names));
        Some(Self { versions, message })
    }
}
