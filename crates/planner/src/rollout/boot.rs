//! Whether a locked node is back from its reboot, and whether it is late.

use jiff::Timestamp;
use osupgrade_api::Duration;

use crate::snapshot::{LockStep, Node, NodeLock, NodeProgress, Reason, ReasonAndMessage, after};

/// Whether the Node's status comes from the boot that the reboot ended on. For a while after a
/// machine goes down, its Node still reads as Ready.
pub(crate) fn shows_new_boot(
    lock: &NodeLock,
    node: &Node,
    progress: Option<&NodeProgress>,
) -> bool {
    match progress {
        Some(progress) => node.boot_id == progress.boot_id,
        None => node.boot_id != lock.boot_id,
    }
}

/// What a node in the phase `rebooting` has yet to do, as far as its Node tells.
pub(crate) fn reboot_wait_message(lock: &NodeLock, node: &Node) -> &'static str {
    match (node.is_ready(), node.boot_id == lock.boot_id) {
        (true, false) => "the node is back and Ready, but its agent has not reported the outcome",
        (false, false) => "the node has booted, but is not Ready",
        (_, true) => "the node has not come back from its reboot yet",
    }
}

/// The failure of a node that has not come back within `progressDeadline`. It is worked out anew in
/// each plan and never stored, so that a node which turns up late but healthy still counts as done.
pub(super) fn overdue(
    lock: &NodeLock,
    node: &Node,
    progress: &NodeProgress,
    deadline: Duration,
    now: Timestamp,
) -> Option<ReasonAndMessage> {
    let cause = match lock.step {
        // A hook has a timeout and a failure of its own.
        _ if lock.hooks.running.is_some() || lock.hooks.failed_after_reboot => return None,
        LockStep::Rebooting if progress.rebooting => reboot_wait_message(lock, node),
        LockStep::PostBoot if node.is_ready() && shows_new_boot(lock, node, Some(progress)) => {
            "the node is back, but its DaemonSet or static pods are not Ready"
        }
        LockStep::PostBoot => "the node is not Ready on its new boot",
        _ => return None,
    };
    (now >= after(lock.since, deadline.get())).then(|| {
        let message = format!("after {deadline}, {cause}{}", lock.hooks.owed_notice());
        ReasonAndMessage::new(Reason::ProgressDeadlineExceeded, message)
    })
}
