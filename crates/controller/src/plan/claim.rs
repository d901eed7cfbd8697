//! Takes each claimed node one step further: mark, cordon, drain, lift the hold, settle, release.

use std::collections::HashMap;

use osupgrade_api::{Hold, OSUpgradeProgressSpec, OnTimeout, Rollout, reason};

use super::budget::{Budget, Outages};
use super::draft::Draft;
use super::member::{self, Member, State};
use super::roster::Roster;
use super::wait::{Wait, listing};
use super::{drain, marks, settle};
use crate::fleet::{Child, Claim, Node, Notes, Release, Step, Verdict};

pub(super) fn advance_all<'a>(
    draft: &mut Draft<'a>,
    rosters: &'a [Roster<'a>],
    budgets: &'a [Budget<'a>],
    outages: &'a Outages<'a>,
) {
    let fleet = draft.fleet;
    if fleet.ledger.claims.is_empty() {
        return;
    }
    let children: HashMap<&str, &Child> =
        fleet.children.values().map(|c| (c.uid.as_str(), c)).collect();
    for (uid, claim) in &fleet.ledger.claims {
        let Some(node) = fleet.nodes.get(&claim.node).filter(|node| node.uid == *uid) else {
            if draft.is_live(&claim.node) {
                draft.claims.remove(uid);
            }
            continue;
        };
        let child = children.get(claim.child_uid.as_str()).copied();
        let owner = rosters.iter().zip(budgets).find_map(|(roster, budget)| {
            let member = roster.member(node).filter(|member| member.is_owned())?;
            let child = child.filter(|child| !child.deleting && !roster.upgrade.deleting)?;
            (member.child?.uid == child.uid).then_some(Owner { roster, budget, member, child })
        });
        let claimed = Claimed { claim, node, child, owner };
        claimed.note_nonce(draft);
        claimed.advance(draft, outages);
    }
}

/// One claim, and what it is about.
struct Claimed<'a> {
    claim: &'a Claim,
    node: &'a Node,
    child: Option<&'a Child>,
    /// `None` once the upgrade has let go of the node.
    owner: Option<Owner<'a>>,
}

#[derive(Clone, Copy)]
struct Owner<'a> {
    roster: &'a Roster<'a>,
    budget: &'a Budget<'a>,
    member: &'a Member<'a>,
    child: &'a Child,
}

impl<'a> Claimed<'a> {
    fn advance(&self, draft: &mut Draft<'_>, outages: &Outages<'_>) {
        let (claim, node) = (self.claim, self.node);
        match claim.step {
            // Even a claim that is no longer wanted marks its Node, and only at this step does one:
            // after that, a late attempt to mark it conflicts.
            Step::Claimed if !marks::is_claimed(&node.marks, claim) => {
                if self.is_live(draft) {
                    draft.mark(node, marks::claimed(&node.marks, claim));
                }
            }
            Step::Claimed | Step::Cordoned | Step::Draining => {
                match (self.child, self.may_reboot()) {
                    (Some(child), _) if child.spec.hold_at.is_none() || child.has_attempted() => {
                        self.go(draft, Step::Rebooting);
                    }
                    (_, Some(owner)) => self.prepare(draft, owner, outages),
                    (_, None) => self.go(draft, Step::Withdrawing),
                }
            }
            Step::Rebooting => self.await_reboot(draft),
            Step::Settling => self.settle(draft),
            Step::Withdrawing if self.child.is_some_and(Child::has_attempted) => {
                self.go(draft, Step::Rebooting);
            }
            Step::Withdrawing | Step::Releasing => self.release(draft),
        }
    }

    /// A retry that is meant for other nodes must not excuse a failure that this one has later.
    fn note_nonce(&self, draft: &mut Draft<'_>) {
        let Some(Owner { roster, member, child, .. }) = self.owner else { return };
        let nonce = &roster.spec.retry_nonce;
        if !member.has_seen(nonce) && member::failure(child).is_none() && self.is_live(draft) {
            draft
                .claims
                .entry(self.node.uid.clone())
                .and_modify(|claim| claim.nonce = Some(nonce.clone()));
        }
    }

    fn is_live(&self, draft: &mut Draft<'_>) -> bool {
        draft.is_live(&self.node.name)
    }

    fn go(&self, draft: &mut Draft<'_>, step: Step) {
        if self.is_live(draft) {
            draft.step(self.node, step);
        }
    }

    /// The owner, if it still wants the node to reboot and this is still a time for it.
    fn may_reboot(&self) -> Option<Owner<'a>> {
        self.owner.filter(|Owner { roster, member, .. }| {
            member.state == State::Staged
                && marks::is_claimed(&self.node.marks, self.claim)
                && roster.stop.as_ref().is_none_or(Wait::lets_drains_finish)
                && roster.closed.is_none()
                && roster.lacks_approval(member.group).is_none()
        })
    }

    fn prepare(&self, draft: &mut Draft<'_>, owner: Owner<'a>, outages: &Outages<'_>) {
        let (claim, node) = (self.claim, self.node);
        let cordoned = marks::cordoned(&node.marks, claim, draft.fleet.nodes.len() == 1);
        if owner.roster.stop == Some(Wait::Loading) {
            // The catalog may turn out to block this version.
        } else if cordoned != node.marks {
            if owner.budget.check(owner.member).is_err() {
                self.go(draft, Step::Withdrawing);
            } else if draft.fleet.echoes.get(&node.name) == Some(&claim.id) && self.is_live(draft) {
                draft.mark(node, cordoned);
            }
        } else if claim.step == Step::Draining {
            self.drain(draft, owner, outages);
        } else {
            self.linger(draft, owner);
        }
    }

    /// Between the cordon and the first eviction.
    fn linger(&self, draft: &mut Draft<'_>, owner: Owner<'a>) {
        let (claim, node, spec) = (self.claim, self.node, &owner.roster.spec.drain);
        let delay = spec.load_balancer_delay;
        if delay.get().is_zero() && spec.wait_for_pods.is_none() {
            return draft.step(node, Step::Draining);
        }
        if claim.step == Step::Claimed {
            return draft.step(node, Step::Cordoned);
        }
        if !draft.clock.has_elapsed(delay.get(), claim.since) {
            return draft.remark(node, format!("giving load balancers {delay} to let go"));
        }
        let Some(pods) = draft.pods(&node.name, claim.since) else { return };
        match &drain::awaited(spec, pods)[..] {
            [] => draft.step(node, Step::Draining),
            pods => draft.remark_blocked(node, format!("waiting for {} to finish", listing(pods))),
        }
    }

    fn drain(&self, draft: &mut Draft<'_>, owner: Owner<'a>, outages: &Outages<'_>) {
        let (claim, node, spec) = (self.claim, self.node, &owner.roster.spec.drain);
        let Some(pods) = draft.pods(&node.name, claim.since) else { return };
        let Some(remaining) = drain::remaining(draft.fleet, spec, node, pods) else {
            return self.lift(draft, owner, outages);
        };
        let timed_out = draft.clock.has_elapsed(spec.timeout.get(), claim.since);
        match spec.on_timeout {
            OnTimeout::Reboot if timed_out => self.lift(draft, owner, outages),
            OnTimeout::Fail if timed_out => {
                let message = format!("after {}, {}", spec.timeout, remaining.message);
                if self.is_live(draft) {
                    draft.abort(owner.child, Verdict::new(reason::DRAIN_TIMEOUT, message));
                }
            }
            _ => {
                drain::evict(draft, spec, pods);
                match remaining.refused {
                    true => draft.remark_blocked(node, remaining.message),
                    false => draft.remark(node, remaining.message),
                }
            }
        }
    }

    fn lift(&self, draft: &mut Draft<'_>, owner: Owner<'a>, outages: &Outages<'_>) {
        let mut live = self.is_live(draft);
        if self.node.is_control_plane() {
            for peer in &outages.control_plane {
                live &= draft.is_live(&peer.name);
            }
        }
        if live {
            match owner.budget.control_plane_out(self.node).next() {
                Some(_) => draft.step(self.node, Step::Withdrawing),
                None => draft.hold(owner.child, None),
            }
        }
    }

    fn await_reboot(&self, draft: &mut Draft<'_>) {
        let (claim, node) = (self.claim, self.node);
        draft.mark(node, marks::without_lifted_cordon(&node.marks));
        // Without its child, the node may be anywhere in its reboot.
        let Some(child) = self.child else { return self.go(draft, Step::Settling) };
        if child.rebooting {
            draft.remark(node, settle::whereabouts(claim, node));
            if node.is_skipped() && !node.is_ready() && self.is_live(draft) {
                draft.discard(child);
            }
        } else if child.has_attempted() {
            self.go(draft, Step::Settling);
        } else if !child.is_loose() || !node.marks.unschedulable || self.may_reboot().is_none() {
            self.go(draft, Step::Withdrawing);
        } else if !self.is_overdue(draft) {
            draft.remark(node, "drained; waiting for its agent to start the reboot");
        } else if self.is_live(draft) {
            let message = "the node is drained, but its agent has not reported a reboot";
            draft.abort(child, Verdict::new(reason::PROGRESS_DEADLINE_EXCEEDED, message));
        }
    }

    fn is_overdue(&self, draft: &Draft<'_>) -> bool {
        let deadline = match draft.fleet.upgrades.get(&self.claim.upgrade) {
            Some(upgrade) => upgrade.spec.rollout.progress_deadline,
            None => Rollout::default().progress_deadline,
        };
        draft.clock.has_elapsed(deadline.get(), self.claim.since)
    }

    fn settle(&self, draft: &mut Draft<'_>) {
        let (claim, node) = (self.claim, self.node);
        let shows_new_boot = settle::shows_new_boot(claim, node, self.child);
        let pending = if self.owner.is_none() {
            // Nobody waits for the node's health any more, but the Node must not pass for available
            // while the machine is down.
            let is_true = shows_new_boot || !node.is_ready() || self.is_overdue(draft);
            (!is_true).then(|| "waiting for the Node to show its new boot".into())
        } else if shows_new_boot && node.is_ready() {
            let Some(pods) = draft.pods(&node.name, claim.since) else { return };
            settle::ailing(claim, pods)
        } else {
            Some("waiting for the Node to be Ready on its new boot".into())
        };
        match pending {
            Some(message) => {
                draft.mark(node, marks::without_lifted_cordon(&node.marks));
                draft.remark(node, message);
            }
            None => self.go(draft, Step::Releasing),
        }
    }

    /// Holds the child, then clears the Node, then drops the claim.
    fn release(&self, draft: &mut Draft<'_>) {
        let (claim, node) = (self.claim, self.node);
        if !self.is_live(draft) {
            return;
        }
        let is_released =
            |child: &Child| child.notes.released.as_ref().is_some_and(|r| r.claim == claim.id);
        match self.child {
            Some(child) if child.rebooting => draft.step(node, Step::Rebooting),
            Some(child) if child.spec.hold_at.is_none() || !is_released(child) => {
                let hold_at = child.spec.hold_at.or(Some(Hold::Reboot));
                let released = Some(Release { claim: claim.id.clone(), at: draft.clock.now() });
                let nonce = self.owner.map(|owner| (owner.member, &owner.roster.spec.retry_nonce));
                let seen = nonce.filter(|(member, nonce)| member.has_seen(nonce));
                let nonce = seen.map_or(&child.notes.nonce, |(_, nonce)| nonce).clone();
                draft.write_child(
                    child,
                    OSUpgradeProgressSpec { hold_at, ..child.spec.clone() },
                    Notes { released, nonce, ..child.notes.clone() },
                );
            }
            _ if marks::any(&node.marks) => draft.mark(node, marks::released(&node.marks)),
            _ => drop(draft.claims.remove(&node.uid)),
        }
    }
}
