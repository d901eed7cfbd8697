use jiff::Timestamp;

use crate::decide::decisions::WaitMessage;
use crate::decide::write::Write;
use crate::snapshot::{
    CatalogState, Fresh, Gone, HookState, LockStep, Needs, NodeProgress, ReasonAndMessage, Upgrade,
};

/// The reason in the status while pods hold up a node.
pub(super) const DRAIN_BLOCKED: &str = "DrainBlocked";

/// What a step wants. It can want several things at once: a drain evicts pods and waits for them.
#[derive(Default)]
#[must_use]
pub(super) struct StepResult<'a> {
    /// What to read for a later plan. A step that cannot decide without a read returns `Err` instead.
    pub(super) needs: Needs,
    pub(super) writes: Vec<Write>,
    pub(super) wait: Option<WaitMessage>,
    pub(super) transition: Option<Transition<'a>>,
    /// When to run the step again, even if no object changes.
    pub(super) recheck: Option<Timestamp>,
}

pub(super) enum Transition<'a> {
    /// Moves on to a later step before the reboot. That needs no fresh read, since such a step can
    /// be withdrawn, and the write that allows the reboot checks everything again.
    Advance(LockStep),
    /// Any other change of step.
    Goto(#[expect(dead_code, reason = "it only proves the read")] Fresh<'a>, LockStep),
    /// Fails the node. The next plan sees that its reboot is no longer wanted, and withdraws it.
    Fail(Fresh<'a>, &'a NodeProgress, ReasonAndMessage),
    /// Stores in the lock how far the node's hooks have come. After the reboot, that also starts the
    /// step's `progressDeadline` again.
    Hooks(Box<HookState>),
    /// Stores when the Node was first found deleted.
    MarkDeleted(#[expect(dead_code, reason = "it only proves the read")] Gone<'a>),
    Unlock(Fresh<'a>),
    /// Frees the lock of a deleted Node.
    WriteOff(Gone<'a>),
}

impl<'a> From<Transition<'a>> for StepResult<'a> {
    fn from(transition: Transition<'a>) -> Self {
        Self { transition: Some(transition), ..Self::default() }
    }
}

impl From<HookState> for StepResult<'_> {
    fn from(hooks: HookState) -> Self {
        Transition::Hooks(Box::new(hooks)).into()
    }
}

impl From<Write> for StepResult<'_> {
    fn from(write: Write) -> Self {
        Self::default().writing([write])
    }
}

impl StepResult<'_> {
    /// A wait that is expected to end by itself.
    pub(super) fn waiting(text: impl Into<String>) -> Self {
        Self { wait: Some(WaitMessage { text: text.into(), blocked: None }), ..Self::default() }
    }

    /// A wait that may need someone's help.
    pub(super) fn blocked(reason: &'static str, text: String) -> Self {
        Self { wait: Some(WaitMessage { text, blocked: Some(reason) }), ..Self::default() }
    }

    pub(super) fn writing(mut self, writes: impl IntoIterator<Item = Write>) -> Self {
        self.writes.extend(writes);
        self
    }

    /// Keeps the catalog recent, so that a long drain ends if the publisher blocks the target.
    pub(super) fn watching_catalog(mut self, upgrade: &Upgrade, now: Timestamp) -> Self {
        let is_readable = matches!(upgrade.catalog, CatalogState::Ready(_));
        let Some(expires) = upgrade.catalog_expires().filter(|_| is_readable) else { return self };
        self.needs.0.extend(upgrade.require_recent_catalog(None, now).err().unwrap_or_default().0);
        if now < expires { self.recheck_at(expires) } else { self }
    }

    /// Runs the step again at this time, or at an earlier one that was asked for.
    pub(super) fn recheck_at(self, at: Timestamp) -> Self {
        Self { recheck: Some(self.recheck.map_or(at, |earlier| earlier.min(at))), ..self }
    }
}
