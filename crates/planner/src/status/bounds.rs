//! Keeps a status small, and each of its texts on one line. They quote catalogs, agents and servers,
//! and a status that the API server refuses for its size would tell the admin nothing.

use osupgrade_api::OSUpgradeStatus;

use crate::snapshot::one_line;

const MESSAGE: usize = 2048;
/// For the texts of which a status may have hundreds.
const LISTED_TEXT: usize = 512;
const HOPS: usize = 100;
const RISKS_OF_A_VERSION: usize = 10;

pub(super) fn message(text: &str) -> String {
    one_line(text, MESSAGE)
}

pub(super) fn apply(status: &mut OSUpgradeStatus) {
    let messages = (status.conditions.iter_mut().map(|condition| &mut condition.message))
        .chain(status.failures.iter_mut().map(|failure| &mut failure.message))
        .chain([&mut status.message]);
    messages.for_each(|text| *text = message(text));

    status.version.path.truncate(HOPS);
    let updates = &mut status.version.conditional_updates;
    updates.iter_mut().for_each(|update| update.risks.truncate(RISKS_OF_A_VERSION));
    let of_risks = updates.iter_mut().flat_map(|update| &mut update.risks);
    let listed = (of_risks.flat_map(|risk| [&mut risk.name, &mut risk.message, &mut risk.url]))
        .chain(status.disrupted.iter_mut().map(|disruption| &mut disruption.message));
    listed.for_each(|text| *text = one_line(text, LISTED_TEXT));
}
