//! Which way one node is going.

use std::cmp::Ordering;

use osupgrade_catalog::Version;

use super::target::Target;
use super::way_back::{Past, Stays};
use crate::snapshot::Upgrade;

#[derive(Clone, Debug)]
pub(crate) struct Direction<'a> {
    pub(crate) running: Option<&'a Version>,
    /// In a rollback, the node's own goal, or why it has none.
    pub(crate) way_back: Option<Result<&'a Version, Stays>>,
    /// Whether a rollback has given it its goal. That goes on if the target is then set to that very
    /// version, as by a revert in Git.
    pub(crate) is_way_back: bool,
    /// Whether its goal may be older than what it runs.
    pub(crate) allows_downgrade: bool,
    /// Whether it is. `allowDowngradeTo` alone does not say so: other nodes may reach the same
    /// target from an earlier version.
    pub(crate) is_back: bool,
}

impl<'a> Direction<'a> {
    pub(super) fn of(past: &Past<'a>, target: &Target<'_>) -> Self {
        let (running, version) = (past.running(), target.version.as_ref());
        if target.rollback.is_some() {
            let way_back = past.way_back(version);
            let is_back = way_back.is_ok();
            return Self {
                running,
                way_back: Some(way_back),
                is_way_back: is_back,
                allows_downgrade: is_back,
                is_back,
            };
        }
        // This goes by the OSNode alone. The OSUpgradeProgress is made anew when the answer changes.
        let listed = past.inventory.and_then(|inventory| inventory.version.as_ref());
        let is_way_back =
            past.progress.is_some_and(|p| p.state.is_way_back && p.target.as_ref() == version);
        let allows_downgrade = target.allows_downgrade
            || is_way_back
            || listed.is_some_and(|listed| is_recalled(past.upgrade, listed));
        let order = running.zip(version).map(|(from, to)| from.partial_cmp(to));
        let is_back = allows_downgrade && matches!(order, Some(Some(Ordering::Greater) | None));
        Self { running, way_back: None, is_way_back, allows_downgrade, is_back }
    }

    /// The version at which the node is done.
    pub(crate) fn goal<'g>(&self, target: &'g Target<'_>) -> Option<&'g Version>
    where
        'a: 'g,
    {
        self.way_back
            .as_ref()
            .and_then(|back| back.as_ref().ok().copied())
            .or(target.version.as_ref())
    }
}

/// Whether a node that runs this version may leave it for an older target.
pub(super) fn is_recalled(upgrade: &Upgrade, running: &Version) -> bool {
    upgrade.spec.allow_downgrade_from_blocked
        && upgrade.catalog.ready().is_some_and(|catalog| catalog.is_blocked(running))
}
