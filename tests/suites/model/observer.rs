//! The invariants, judged on what really happens. It uses none of the planner's reasoning.

use std::collections::BTreeSet;

use osupgrade_api::{OSUpgradeProgress, Phase, label};
use osupgrade_planner::snapshot::{Health, ManagedNodeFields, Node};

use crate::{
    api::Api,
    world::{CONTROL_PLANE, NODES, index_of},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Invariant {
    Budget,
    NoReturn,
    NoLoop,
    Tidy,
    Ends,
}

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Observer {
    pub(crate) broken: Option<(Invariant, String)>,
    pub(crate) max_unavailable: usize,
    nodes: [History; 3],
}

#[derive(Clone, Debug, Default, Hash)]
struct History {
    /// From the agent's reboot until the Node is Ready on the new boot.
    rebooted: bool,
    admin_cordon: bool,
    /// Whether it has ever been out for a cause of its own. Taking such a node costs no budget,
    /// and it may recover at any moment, so afterwards it counts only as one of `known_out`.
    impaired: bool,
    /// The nodes that were out for a cause of their own when this one was locked, and have been
    /// since. An outage that begins later may cross any controller's write.
    known_out: BTreeSet<usize>,
    was_unready: bool,
    /// Its `rebooting` child was deleted, as that of a skipped node that is not Ready may be.
    written_off: bool,
    /// The upgrade, target and nonce of each failure.
    failures: BTreeSet<[String; 3]>,
    /// Children that an admin has deleted, which allows another try.
    deleted: BTreeSet<String>,
    deleted_upgrades: BTreeSet<String>,
}

impl Observer {
    pub(crate) fn require(
        &mut self,
        invariant: Invariant,
        holds: bool,
        what: impl FnOnce() -> String,
    ) {
        if !holds && self.broken.is_none() {
            self.broken = Some((invariant, what()));
        }
    }

    pub(crate) fn controller_patches(
        &mut self,
        node: &Node,
        fields: &ManagedNodeFields,
        api: &Api,
    ) {
        let (name, index, old) = (&node.name, index_of(&node.name), &node.managed);
        let lifts_anothers = self.nodes[index].admin_cordon && !fields.unschedulable;
        self.require(Invariant::Tidy, !lifts_anothers, || {
            format!("an admin's cordon of {name} is lifted")
        });

        if fields.lock.as_ref().map(|lock| &lock.id) != old.lock.as_ref().map(|lock| &lock.id) {
            let out = (0..NODES.len()).filter(|&other| self.is_out_by_itself(other, api));
            self.nodes[index].known_out = out.filter(|_| fields.lock.is_some()).collect();
        }
        if !fields.unschedulable || old.unschedulable || self.nodes[index].impaired {
            return;
        }
        let is_out = |&other: &usize| {
            other != index
                && (self.is_taken_out(other, api) || self.nodes[index].known_out.contains(&other))
        };
        let out: Vec<_> =
            (0..NODES.len()).filter(is_out).map(|i| &api.nodes[NODES[i]].value).collect();
        let counted = out.iter().filter(|other| !other.labels.contains_key(label::SKIP)).count();
        let in_control_plane = |node: &Node| node.labels.contains_key(CONTROL_PLANE);
        let allowed = counted < self.max_unavailable
            && !(in_control_plane(node) && out.iter().any(|other| in_control_plane(other)));
        self.require(Invariant::Budget, allowed, || {
            format!(
                "{name} is cordoned while {:?} are out",
                Vec::from_iter(out.iter().map(|n| &n.name))
            )
        });
    }

    pub(crate) fn controller_changes(
        &mut self,
        child: &OSUpgradeProgress,
        deletes: bool,
        api: &Api,
    ) {
        let name = &child.spec.node_name;
        if child.is_rebooting() {
            let history = &mut self.nodes[index_of(name)];
            let skipped = api.nodes[name].value.labels.contains_key(label::SKIP);
            history.written_off = deletes && skipped && history.was_unready;
            let allowed = history.written_off;
            self.require(Invariant::NoReturn, allowed, || {
                format!("{name}'s rebooting child is changed")
            });
        }
    }

    pub(crate) fn agent_reports(&mut self, before: &OSUpgradeProgress, after: &OSUpgradeProgress) {
        let (spec, phase) =
            (&after.spec, after.status.as_ref().map(|s| s.phase).unwrap_or_default());
        let name = &spec.node_name;
        let ends_well = matches!(phase, Phase::Rebooting | Phase::Completed | Phase::Failed);
        self.require(Invariant::NoReturn, !before.is_rebooting() || ends_well, || {
            format!("{name} goes from rebooting to {phase}")
        });

        let history = &mut self.nodes[index_of(name)];
        let try_ =
            [&spec.source_ref.name, &spec.target_version, &spec.retry_nonce].map(String::clone);
        let excused = after.metadata.uid.as_ref().is_some_and(|uid| history.deleted.contains(uid))
            || history.deleted_upgrades.contains(&spec.source_ref.name);
        let repeats = !phase.is_finished() && history.failures.contains(&try_);
        if phase == Phase::Failed && !excused {
            history.failures.insert(try_);
        }
        self.require(Invariant::NoLoop, !repeats, || {
            format!("{name} is {phase} again after failing")
        });
    }

    pub(crate) fn agent_reboots(&mut self, name: &str, occupied: bool, api: &Api) {
        let history = &mut self.nodes[index_of(name)];
        history.rebooted = true;
        let allowed =
            history.written_off || (api.nodes[name].value.managed.unschedulable && !occupied);
        self.require(Invariant::Budget, allowed, || format!("{name} reboots undrained"));
    }

    pub(crate) fn node_reports(&mut self, name: &str, health: Health, api: &Api) {
        let history = &mut self.nodes[index_of(name)];
        history.was_unready |= health != Health::Ready;
        history.rebooted &= health != Health::Ready;
        history.impaired |= health != Health::Ready && !history.rebooted;
        self.forget_recovered(api);
    }

    pub(crate) fn admin_cordons(&mut self, index: usize, cordoned: bool, api: &Api) {
        self.nodes[index].admin_cordon = cordoned;
        self.nodes[index].impaired = true;
        self.forget_recovered(api);
    }

    pub(crate) fn has_admin_cordon(&self, index: usize) -> bool {
        self.nodes[index].admin_cordon
    }

    pub(crate) fn admin_deletes_child(&mut self, child: &OSUpgradeProgress) {
        let history = &mut self.nodes[index_of(&child.spec.node_name)];
        history.deleted.extend(child.metadata.uid.clone());
        history.failures.retain(|[upgrade, ..]| *upgrade != child.spec.source_ref.name);
    }

    pub(crate) fn admin_deletes_upgrade(&mut self, name: &str) {
        for history in &mut self.nodes {
            history.deleted_upgrades.insert(name.into());
            history.failures.retain(|[upgrade, ..]| upgrade != name);
        }
    }

    fn is_out_by_itself(&self, index: usize, api: &Api) -> bool {
        self.nodes[index].admin_cordon || api.nodes[NODES[index]].value.health != Health::Ready
    }

    fn is_taken_out(&self, index: usize, api: &Api) -> bool {
        let (history, name) = (&self.nodes[index], NODES[index]);
        let may_reboot = |child: &OSUpgradeProgress| {
            let finished = child.current_status().is_some_and(|status| status.phase.is_finished());
            child.is_rebooting() || (child.spec.hold_at.is_none() && !finished)
        };
        !history.impaired
            && (history.rebooted
                || api.nodes[name].value.managed.unschedulable
                || api.children_of(name).any(|child| may_reboot(&child.object)))
    }

    fn forget_recovered(&mut self, api: &Api) {
        let out = [0, 1, 2].map(|index| self.is_out_by_itself(index, api));
        self.nodes.iter_mut().for_each(|history| history.known_out.retain(|&other| out[other]));
    }
}
