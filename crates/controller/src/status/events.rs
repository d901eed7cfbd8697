//! The transitions that are worth an Event and a line in the log.

use std::collections::BTreeMap;

use osupgrade_api::{Failure, OSUpgradeStatus, UpgradePhase};

use crate::fleet::{Claim, Step};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub(crate) upgrade: String,
    pub(crate) node: Option<String>,
    pub(crate) warning: bool,
    pub(crate) reason: String,
    pub(crate) note: String,
}

pub(crate) fn of_status(upgrade: &str, old: &OSUpgradeStatus, new: &OSUpgradeStatus) -> Vec<Event> {
    let event = |warning, reason: String, note| Event {
        upgrade: upgrade.into(),
        node: None,
        warning,
        reason,
        note,
    };
    let mut events = Vec::new();
    let target =
        |status: &OSUpgradeStatus| status.version.history.first().map(|e| e.version.clone());
    if let Some(version) = target(new).filter(|_| target(new) != target(old)) {
        events.push(event(false, "NewTarget".into(), format!("the target is {version}")));
    }
    // Work and waiting alternate node by node, and the nodes have events of their own.
    let is_routine =
        |phase| matches!(phase, Some(UpgradePhase::Progressing | UpgradePhase::Waiting));
    let is_news = old.phase != new.phase && !(is_routine(old.phase) && is_routine(new.phase));
    if let Some(phase) = new.phase.filter(|phase| is_news && *phase != UpgradePhase::Pending) {
        events.push(event(phase == UpgradePhase::Halted, phase.to_string(), new.message.clone()));
    }
    events
}

pub(crate) fn of_failure(upgrade: &str, Failure { node, reason, message }: &Failure) -> Event {
    Event {
        upgrade: upgrade.into(),
        node: Some(node.clone()),
        warning: true,
        reason: reason.clone(),
        note: format!("{node}: {message}"),
    }
}

pub(crate) fn of_ledger(
    old: &BTreeMap<String, Claim>,
    new: &BTreeMap<String, Claim>,
) -> Vec<Event> {
    let event = |claim: &Claim, reason: &str, news: &str| Event {
        upgrade: claim.upgrade.clone(),
        node: Some(claim.node.clone()),
        warning: false,
        reason: reason.into(),
        note: format!("{} {news}", claim.node),
    };
    let moved =
        new.iter().filter(|(uid, claim)| old.get(*uid).is_none_or(|old| old.step != claim.step));
    let moved = moved.filter_map(|(_, claim)| match claim.step {
        Step::Draining => Some(event(claim, "NodeDraining", "is cordoned and draining")),
        Step::Rebooting => Some(event(claim, "NodeRebooting", "is rebooting into its new slot")),
        _ => None,
    });
    let ended = ended(old, new).map(|claim| match claim.step {
        Step::Releasing => event(claim, "NodeReleased", "is released after its reboot"),
        _ => event(claim, "NodeReleased", "is released"),
    });
    moved.chain(ended).collect()
}

pub(crate) fn ended<'a>(
    old: &'a BTreeMap<String, Claim>,
    new: &'a BTreeMap<String, Claim>,
) -> impl Iterator<Item = &'a Claim> {
    old.iter().filter(|(uid, _)| !new.contains_key(*uid)).map(|(_, claim)| claim)
}
