//! The transitions that are worth an Event and a line in the log.

use std::collections::BTreeMap;

use osupgrade_api::{Failure, OSUpgradeStatus, UpgradePhase};

use crate::fleet::{Claim, Step};
use crate::plan::listing;

/// Up to so many nodes that take a step together get an Event each.
const TOLD_APART: usize = 5;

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

/// Merges the same news of many nodes, which would be a write each, into one Event.
pub(crate) fn digest(events: Vec<Event>) -> Vec<Event> {
    let mut alike: BTreeMap<_, Vec<Event>> = BTreeMap::new();
    for event in events {
        let news = event.note.strip_prefix(event.node.as_deref().unwrap_or_default());
        let key = (event.upgrade.clone(), event.reason.clone(), news.map(str::to_owned));
        alike.entry(key).or_default().push(event);
    }
    let merge = |mut events: Vec<Event>| {
        if events.len() > TOLD_APART {
            let others: Vec<_> = events.drain(1..).filter_map(|event| event.node).collect();
            events[0].note += &format!(", as are {}", listing(&others));
        }
        events
    };
    alike.into_values().flat_map(merge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notes(draining: usize, rebooting: usize) -> Vec<String> {
        let claim = |index| {
            let step = if index < draining { Step::Draining } else { Step::Rebooting };
            (format!("{index:02}"), Claim { node: format!("n{index}"), step, ..Claim::default() })
        };
        let claims = (0..draining + rebooting).map(claim).collect();
        digest(of_ledger(&BTreeMap::new(), &claims)).into_iter().map(|event| event.note).collect()
    }

    #[test]
    fn many_nodes_that_take_a_step_together_share_an_event() {
        assert_eq!(notes(5, 5).len(), 10);
        assert_eq!(
            notes(50, 1),
            [
                "n0 is cordoned and draining, as are n1, n2, n3 and 46 more",
                "n50 is rebooting into its new slot"
            ]
        );
    }
}
