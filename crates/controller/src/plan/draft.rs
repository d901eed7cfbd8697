//! A plan in the making.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::{Abort, Hold, OSUpgradeProgressSpec};

use super::clock::{Clock, after};
use super::{Action, Plan, Read, Report};
use crate::fleet::{Child, Claim, Fleet, Marks, Node, Notes, Pod, Step, Verdict};

/// The bounds of [`Draft::batch`].
const LEAST_BATCH: usize = 16;
const FULL_BATCH: usize = 256;

/// What a claimed node waits for.
#[derive(Clone, Debug)]
pub(crate) struct Remark {
    pub(crate) message: String,
    /// Whether something else has to give way first.
    pub(crate) blocked: bool,
}

pub(super) struct Draft<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) clock: &'a Clock,
    /// The ledger as it is to be, by node UID.
    pub(super) claims: BTreeMap<String, Claim>,
    reads: BTreeSet<Read>,
    actions: Vec<Action>,
    remarks: BTreeMap<String, Remark>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(fleet: &'a Fleet, clock: &'a Clock) -> Self {
        Self {
            fleet,
            clock,
            claims: fleet.ledger.claims.clone(),
            reads: BTreeSet::new(),
            actions: Vec::new(),
            remarks: BTreeMap::new(),
        }
    }

    pub(super) fn finish(mut self, reports: BTreeMap<String, Report>) -> Plan {
        let ledger = &self.fleet.ledger;
        if self.claims != ledger.claims {
            let revision = ledger.revision.clone();
            self.actions.insert(0, Action::WriteLedger { revision, claims: self.claims });
        }
        Plan { reads: self.reads, actions: self.actions, reports, wake: self.clock.wake() }
    }

    /// How many writes of a kind may go to nodes in service, once the claimed ones are planned. The
    /// next step of those waits for all of them.
    pub(super) fn batch(&self) -> usize {
        match self.actions.is_empty() && self.claims == self.fleet.ledger.claims {
            true => FULL_BATCH,
            false => self.actions.len().clamp(LEAST_BATCH, FULL_BATCH),
        }
    }

    pub(super) fn ask(&mut self, read: Read) {
        self.reads.insert(read);
    }

    /// Whether this node was read live. If not, asks for that.
    pub(super) fn is_live(&mut self, node: &str) -> bool {
        let live = self.fleet.live.contains(node);
        if !live {
            self.ask(Read::Node(node.into()));
        }
        live
    }

    /// The pods of a node that has been waited for `since` then.
    pub(super) fn pods(&mut self, node: &str, since: Timestamp) -> Option<&'a [Pod]> {
        let pods = self.fleet.pods.get(node).filter(|pods| {
            let waited = Duration::try_from(pods.at.duration_since(since)).unwrap_or_default();
            let pause = pause_between_lists(waited, self.fleet.ledger.claims.len());
            !self.clock.has_reached(after(pods.at, pause))
        });
        if pods.is_none() {
            self.ask(Read::Pods(node.into()));
        }
        pods.map(|pods| pods.items.as_slice())
    }

    pub(super) fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(super) fn mark(&mut self, node: &Node, marks: Marks) {
        if marks != node.marks {
            let (name, revision) = (node.name.clone(), node.revision.clone());
            self.act(Action::MarkNode { name, revision, marks });
        }
    }

    pub(super) fn write_child(&mut self, child: &Child, spec: OSUpgradeProgressSpec, notes: Notes) {
        if spec != child.spec || notes != child.notes {
            let (name, revision) = (child.name.clone(), child.revision.clone());
            self.act(Action::WriteChild { name, revision, spec, notes });
        }
    }

    pub(super) fn hold(&mut self, child: &Child, hold_at: Option<Hold>) {
        let spec = OSUpgradeProgressSpec { hold_at, ..child.spec.clone() };
        self.write_child(child, spec, child.notes.clone());
    }

    /// Fails a child, and holds it in the same write.
    pub(super) fn abort(&mut self, child: &Child, Verdict { reason, message }: Verdict) {
        let spec = OSUpgradeProgressSpec {
            hold_at: child.spec.hold_at.or(Some(Hold::Reboot)),
            abort: Some(Abort { reason, message }),
            ..child.spec.clone()
        };
        self.write_child(child, spec, child.notes.clone());
    }

    /// Takes the next step towards a child's end: its deletion, then its finalizer.
    pub(super) fn discard(&mut self, child: &Child) {
        let (name, revision) = (child.name.clone(), child.revision.clone());
        if !child.deleting {
            self.act(Action::DeleteChild { name, revision });
        } else if child.has_finalizer() {
            self.act(Action::RemoveChildFinalizer { name, revision });
        }
    }

    /// Claims a node for a child, afresh.
    pub(super) fn claim(&mut self, node: &Node, child: Option<&Child>, step: Step) -> &mut Claim {
        let claim = Claim {
            id: self.fleet.ledger.revision.clone(),
            node: node.name.clone(),
            upgrade: child.map(|child| child.spec.source_ref.name.clone()).unwrap_or_default(),
            child_uid: child.map(|child| child.uid.clone()).unwrap_or_default(),
            step,
            since: self.clock.now(),
            started: self.clock.now(),
            boot_id: node.boot_id.clone(),
            ..Claim::default()
        };
        self.claims.entry(node.uid.clone()).insert_entry(claim).into_mut()
    }

    pub(super) fn step(&mut self, node: &Node, step: Step) {
        if let Some(claim) = self.claims.get_mut(&node.uid) {
            (claim.step, claim.since) = (step, self.clock.now());
        }
    }

    pub(super) fn remark(&mut self, node: &Node, message: impl Into<String>) {
        self.remarks.insert(node.uid.clone(), Remark { message: message.into(), blocked: false });
    }

    pub(super) fn remark_blocked(&mut self, node: &Node, message: String) {
        self.remarks.insert(node.uid.clone(), Remark { message, blocked: true });
    }

    /// By node UID.
    pub(super) fn remarks(&self) -> &BTreeMap<String, Remark> {
        &self.remarks
    }
}

/// How long a list of a node's pods is good for. The node stays out of service for up to that much
/// longer than it must, so this is under a second through any usual drain or boot. It grows for a
/// node that is stuck, and when so many are out that their lists would pass 200 a second.
fn pause_between_lists(waited: Duration, claims: usize) -> Duration {
    let share = Duration::from_millis(5 * claims as u64);
    (waited / 128).max(share).clamp(Duration::from_millis(200), Duration::from_secs(5))
}
