//! A lock whose Node has been deleted. The machine may only be rebooting, and its kubelet about to
//! register again, so the lock goes on counting against the budget for a short time.

use std::time::Duration;

use crate::decide::decisions::{Decisions, WaitMessage};
use crate::snapshot::{Needs, NodeLock, NodeProgress, after};

const WRITE_OFF_AFTER: Duration = Duration::from_secs(120);

pub(super) fn decide(
    decisions: &mut Decisions<'_>,
    uid: &str,
    lock: &NodeLock,
    progress: Option<&NodeProgress>,
) -> Result<(), Needs> {
    let (cluster, now) = (decisions.cluster, decisions.now);
    let due = after(lock.deleted_since.unwrap_or(now), WRITE_OFF_AFTER);
    let is_back = cluster.nodes.get(&lock.node).is_some_and(|namesake| namesake.is_ready())
        && !progress.is_some_and(|progress| progress.rebooting);
    if now >= due || is_back {
        decisions.locks.remove(cluster.gone(&lock.node, uid)?.uid());
        return Ok(());
    }
    if lock.deleted_since.is_none() {
        let lock = decisions.locks.entry(cluster.gone(&lock.node, uid)?.uid().into());
        lock.and_modify(|lock| lock.deleted_since = Some(now));
    }
    let text = format!("its Node is deleted; it is written off at {due:.0}");
    decisions.waits.insert(uid.into(), WaitMessage { text, is_blocked: false });
    decisions.recheck_at(due);
    Ok(())
}
