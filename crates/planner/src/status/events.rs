//! The transitions that are worth an Event and a line in the log.

use std::collections::BTreeMap;

use osupgrade_api::{Failure, OSUpgradeStatus, RollbackStatus, UpgradePhase};

use super::bounds;
use crate::rollout::listing;
use crate::snapshot::{LockStep, NodeLock};

/// Up to so many nodes that take a step together get an Event each.
const MOST_SEPARATE_EVENTS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub upgrade: String,
    pub node: Option<String>,
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

pub fn of_status(upgrade: &str, old: &OSUpgradeStatus, new: &OSUpgradeStatus) -> Vec<Event> {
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

pub fn of_rollback(
    upgrade: &str,
    RollbackStatus { from, reason, message, .. }: &RollbackStatus,
) -> Event {
    let note = format!("taking nodes back from {from} ({reason}: {message})");
    Event {
        upgrade: upgrade.into(),
        node: None,
        warning: true,
        reason: "RollbackStarted".into(),
        note,
    }
}

pub fn of_failure(upgrade: &str, Failure { node, reason, message }: &Failure) -> Event {
    Event {
        upgrade: upgrade.into(),
        node: Some(node.clone()),
        warning: true,
        reason: reason.clone(),
        note: bounds::message(&format!("{node}: {message}")),
    }
}

pub fn of_locks(old: &BTreeMap<String, NodeLock>, new: &BTreeMap<String, NodeLock>) -> Vec<Event> {
    let event = |lock: &NodeLock, reason: &str, news: &str| Event {
        upgrade: lock.upgrade.clone(),
        node: Some(lock.node.clone()),
        warning: false,
        reason: reason.into(),
        note: format!("{} {news}", lock.node),
    };
    let moved =
        new.iter().filter(|(uid, lock)| old.get(*uid).is_none_or(|old| old.step != lock.step));
    let moved = moved.filter_map(|(_, lock)| match lock.step {
        LockStep::Draining => Some(event(lock, "NodeDraining", "is cordoned and draining")),
        LockStep::Rebooting => Some(event(lock, "NodeRebooting", "is rebooting into its new slot")),
        _ => None,
    });
    let released = freed(old, new).map(|lock| match lock.step {
        LockStep::Releasing => event(lock, "NodeReleased", "is released after its reboot"),
        _ => event(lock, "NodeReleased", "is released"),
    });
    let failed_hooks = new.iter().filter_map(|(uid, lock)| {
        let known = old.get(uid).and_then(|old| old.hooks.release_failure.as_ref());
        let why = lock.hooks.release_failure.as_ref().filter(|why| Some(*why) != known)?;
        let note = format!("{}: {why}", lock.node);
        Some(Event { warning: true, note, ..event(lock, "AfterReleaseFailed", "") })
    });
    moved.chain(released).chain(failed_hooks).collect()
}

pub fn freed<'a>(
    old: &'a BTreeMap<String, NodeLock>,
    new: &'a BTreeMap<String, NodeLock>,
) -> impl Iterator<Item = &'a NodeLock> {
    old.iter().filter(|(uid, _)| !new.contains_key(*uid)).map(|(_, lock)| lock)
}

/// Merges the same news of many nodes, which would be a write each, into one Event.
pub fn merge_alike(events: Vec<Event>) -> Vec<Event> {
    let mut alike: BTreeMap<_, Vec<Event>> = BTreeMap::new();
    for event in events {
        let news = event.note.strip_prefix(event.node.as_deref().unwrap_or_default());
        let key = (event.upgrade.clone(), event.reason.clone(), news.map(str::to_owned));
        alike.entry(key).or_default().push(event);
    }
    let merge = |mut events: Vec<Event>| {
        if events.len() > MOST_SEPARATE_EVENTS {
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
        let lock = |index| {
            let step = if index < draining { LockStep::Draining } else { LockStep::Rebooting };
            (
                format!("{index:02}"),
                NodeLock { node: format!("n{index}"), step, ..NodeLock::default() },
            )
        };
        let locks = (0..draining + rebooting).map(lock).collect();
        merge_alike(of_locks(&BTreeMap::new(), &locks))
            .into_iter()
            .map(|event| event.note)
            .collect()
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
