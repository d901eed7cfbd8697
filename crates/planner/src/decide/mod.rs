//! Chooses the writes, from the snapshot and the state of the rollouts.

mod action;
mod admission;
mod assign;
mod checks;
mod choose;
mod cleanup;
mod decisions;
mod disruption;
pub(crate) mod gates;
mod hook_templates;
mod image_urls;
mod node_fields;
mod outdated_taint;
mod promql;
mod rollback;
mod sites;
mod soak;
mod staging;
mod write;

pub use action::{Action, NewJob};
pub(crate) use decisions::{Decisions, WaitMessage};
use jiff::Timestamp;

use self::image_urls::RolloutImages;
use self::sites::Sites;
use crate::rollout::RolloutState;
use crate::snapshot::{CatalogState, ClusterSnapshot};

pub(crate) fn all<'a>(
    cluster: &'a ClusterSnapshot,
    rollouts: &'a [RolloutState<'a>],
    now: Timestamp,
) -> Decisions<'a> {
    let mut decisions = Decisions::new(cluster, now);
    // Locked nodes come first, since they are out of service.
    disruption::advance_all(&mut decisions, rollouts);
    let batch = decisions.batch_size();
    cleanup::decide(&mut decisions, rollouts, batch);
    let images: Vec<_> = rollouts.iter().map(RolloutImages::of).collect();
    image_urls::decide(&mut decisions, &images);
    for (rollout, images) in rollouts.iter().zip(&images) {
        if rollout.upgrade.catalog != CatalogState::Loading {
            rollback::decide(&mut decisions, rollout);
            let mut sites = Sites::of(rollout);
            staging::decide(&mut decisions, rollout, images, &mut sites, batch);
            checks::keep_asking(&mut decisions, rollout);
            admission::decide(&mut decisions, rollout, &sites);
        }
    }
    decisions
}
