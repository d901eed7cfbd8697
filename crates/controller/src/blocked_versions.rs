//! Doubts a catalog that no longer blocks a version. One read may have seen half of a file that was
//! being written, and such a half can be a valid catalog that lacks only its `blocked` list.

use std::collections::HashSet;

use osupgrade_api::condition;
use osupgrade_catalog::{Catalog, Version};
use osupgrade_planner::VERSION_BLOCKED;
use osupgrade_planner::snapshot::Upgrade;

/// A new leader knows from the status what the one before it had found blocked.
pub(crate) fn in_status(Upgrade { status, .. }: &Upgrade) -> Option<Version> {
    let accepted = condition::find(&status.conditions, condition::RELEASE_ACCEPTED)?;
    status.version.desired.parse().ok().filter(|_| accepted.reason == VERSION_BLOCKED)
}

#[derive(Default)]
pub(crate) struct BlockedVersions {
    known: HashSet<Version>,
    /// Those of them that the last read did not block.
    vanished: HashSet<Version>,
}

impl BlockedVersions {
    pub(crate) fn starting_with(known: impl IntoIterator<Item = Version>) -> Self {
        Self { known: known.into_iter().collect(), vanished: HashSet::new() }
    }

    /// Takes each read in turn. Returns false for one that lifts a block which the read before it had.
    pub(crate) fn believes(&mut self, catalog: &Catalog) -> bool {
        let vanished = self.known.iter().filter(|version| !catalog.is_blocked(version));
        let vanished: HashSet<Version> = vanished.cloned().collect();
        let is_confirmed = vanished.is_subset(&self.vanished);
        if is_confirmed {
            *self = Self::default();
        } else {
            self.vanished = vanished;
        }
        self.known.extend(catalog.blocked().cloned());
        is_confirmed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_vanishes_counts_until_a_second_read_agrees() {
        let mut blocked = BlockedVersions::default();
        let believed = ["[v1]", "[]", "[v1]", "[v2]", "[]", "[]", "[]"].map(|list| {
            blocked.believes(&Catalog::parse(&format!("blocked: {list}\nimages: []")).unwrap())
        });
        assert_eq!(believed, [true, false, true, false, false, true, true]);
    }
}
