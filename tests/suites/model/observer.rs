//! The invariants, judged on what really happens. It uses none of the planner's reasoning.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use osupgrade_api::{OSUpgradeProgress, OSUpgradeProgressSpec, Phase, label};
use osupgrade_planner::snapshot::{
    ControllerState, Health, LockStep, ManagedNodeFields, Node, NodeLock, NodeProgress,
};

use crate::{
    api::Api,
    world::{CONTROL_PLANE, NODES, RETRY_INTERVAL, SOAK, UPGRADE, index_of},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Invariant {
    Budget,
    /// No node goes before the canary has soaked, or while a gate is closed.
    Order,
    Hooks,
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
    soak: Option<Soak>,
    /// The versions on which the canary has stayed up through a whole soak.
    soaked: BTreeSet<String>,
    gate_is_closed: bool,
    /// Whether the gate has been closed from before the last release until now.
    gate_closed_since_release: bool,
}

/// The canary's soak, for as long as its Node stays as it was at the start.
#[derive(Clone, Debug, Hash)]
struct Soak {
    version: String,
    until: Timestamp,
    node: (String, Option<Timestamp>),
}

fn canary(api: &Api) -> Option<(String, Option<Timestamp>)> {
    let node = &api.nodes[NODES[0]].value;
    node.labels.contains_key("canary").then(|| (node.boot_id.clone(), node.health_since))
}

#[derive(Clone, Debug, Default, Hash)]
struct History {
    /// From the agent's reboot until the Node is Ready on the new boot.
    rebooted: bool,
    admin_cordon: bool,
    /// Whether it has ever been out for a cause of its own. It may then be released before it is Ready,
    /// and from there on it counts only as one of `known_out`.
    impaired: bool,
    etcd_is_down: bool,
    /// The nodes whose etcd was down when this one was locked, and has been since.
    known_etcd_down: BTreeSet<usize>,
    /// The nodes that were out for a cause of their own when this one was locked, and have been
    /// since. An outage that begins later may cross any controller's write.
    known_out: BTreeSet<usize>,
    was_unready: bool,
    /// Its `rebooting` OSUpgradeProgress was deleted, as that of a skipped node that is not Ready may be.
    written_off: bool,
    /// The upgrade, target and nonce of each failure.
    failures: BTreeSet<[String; 3]>,
    /// By OSUpgradeProgress, since when its attempt is known not to have got its image.
    lacks_image: BTreeMap<String, Timestamp>,
    /// OSUpgradeProgresses that an admin has deleted, which allows another try.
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

    pub(crate) fn judge_hooks(&mut self, verdict: Result<(), String>) {
        self.require(Invariant::Hooks, verdict.is_ok(), || verdict.err().unwrap_or_default());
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
            let down =
                (0..NODES.len()).filter(|&other| other != index && self.nodes[other].etcd_is_down);
            self.nodes[index].known_etcd_down = down.filter(|_| fields.lock.is_some()).collect();
        }
        // The protections come with the cordon, and also on a node that an admin has cordoned.
        if fields.protections.is_empty() || !old.protections.is_empty() {
            return;
        }
        // A node that is out anyway may go although others are too, but not with more being upgraded.
        let is_serving = node.is_ready() && !old.unschedulable;
        let is_out = |&other: &usize| {
            let history = &self.nodes[other];
            let is_unavailable = (history.rebooted && !history.impaired)
                || self.nodes[index].known_out.contains(&other);
            other != index && (is_being_upgraded(other, api) || (is_serving && is_unavailable))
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

    pub(crate) fn controller_updates(
        &mut self,
        old: &NodeProgress,
        spec: &OSUpgradeProgressSpec,
        state: &ControllerState,
        api: &Api,
    ) {
        let (name, version) = (&spec.node_name, &spec.target_version);
        let (index, node) = (index_of(name), &api.nodes[name].value);
        self.judge_retry(old, spec, api);
        if spec.hold_at.is_none() && old.spec.hold_at.is_some() {
            let down = self.nodes[index].known_etcd_down.clone();
            self.require(
                Invariant::Budget,
                !node.labels.contains_key(CONTROL_PLANE) || down.is_empty(),
                || format!("{name} may reboot while etcd is down on {down:?}"),
            );
            let follows_canary =
                index > 0 && canary(api).is_some() && spec.source_ref.name == UPGRADE;
            self.require(
                Invariant::Order,
                !follows_canary || self.soaked.contains(version),
                || format!("{name} may reboot into {version}, on which the canary has not soaked"),
            );
        }
        let released = state.released.as_ref().filter(|_| state.released != old.state.released);
        let released = released.filter(|_| old.phase() == Some(Phase::Completed)).map(|r| r.at);
        let start =
            released.or(state.soaks_from.filter(|_| state.soaks_from != old.state.soaks_from));
        if let (0, Some(start), Some(node)) = (index, start, canary(api)) {
            self.soak = Some(Soak { version: version.clone(), until: start + SOAK, node });
        }
    }

    /// The controller may make up a nonce only for a node that could not get its image, and only
    /// after the interval. The admin's nonces are made of the letter x.
    fn judge_retry(&mut self, old: &NodeProgress, spec: &OSUpgradeProgressSpec, api: &Api) {
        let lacks_image = &mut self.nodes[index_of(&spec.node_name)].lacks_image;
        if spec.abort.as_ref().is_some_and(|abort| abort.reason == "DownloadFailed") {
            lacks_image.entry(old.uid.clone()).or_insert(api.now);
        }
        if (&spec.retry_nonce, &spec.target_version)
            != (&old.spec.retry_nonce, &old.spec.target_version)
        {
            let has_waited =
                lacks_image.remove(&old.uid).is_some_and(|since| api.now >= since + RETRY_INTERVAL);
            let is_admins = spec.retry_nonce.chars().all(|letter| letter == 'x');
            self.require(Invariant::NoLoop, is_admins || has_waited, || {
                format!("{} is tried again unasked, and not for a missing image", spec.node_name)
            });
        }
    }

    pub(crate) fn controller_locks(
        &mut self,
        old: &BTreeMap<String, NodeLock>,
        new: &BTreeMap<String, NodeLock>,
    ) {
        for (name, lock) in new.iter().filter(|(name, _)| !old.contains_key(*name)) {
            let is_admitted = lock.step == LockStep::Locked && lock.upgrade == UPGRADE;
            self.require(
                Invariant::Order,
                !(is_admitted && self.gate_closed_since_release),
                || {
                    format!(
                        "{name} is locked, though the gate has been closed since the last release"
                    )
                },
            );
        }
        if old.keys().any(|name| !new.contains_key(name)) {
            self.gate_closed_since_release = self.gate_is_closed;
        }
    }

    /// Follows what lasts for a time: outages of etcd, a closed gate and the soak.
    pub(crate) fn after_move(&mut self, api: &Api, etcd_is_ready: [bool; 3], gate_is_closed: bool) {
        for (index, history) in self.nodes.iter_mut().enumerate() {
            let has_etcd = api.nodes[NODES[index]].value.labels.contains_key(CONTROL_PLANE);
            history.etcd_is_down = has_etcd && !etcd_is_ready[index];
            history.known_etcd_down.retain(|&other| !etcd_is_ready[other]);
        }
        self.gate_is_closed = gate_is_closed;
        self.gate_closed_since_release &= gate_is_closed;
        self.soak.take_if(|soak| canary(api).as_ref() != Some(&soak.node));
        self.soaked
            .extend(self.soak.take_if(|soak| api.now >= soak.until).map(|soak| soak.version));
    }

    pub(crate) fn controller_changes(
        &mut self,
        progress: &OSUpgradeProgress,
        deletes: bool,
        api: &Api,
    ) {
        let name = &progress.spec.node_name;
        if progress.is_rebooting() {
            let history = &mut self.nodes[index_of(name)];
            let skipped = api.nodes[name].value.labels.contains_key(label::SKIP);
            history.written_off = deletes && skipped && history.was_unready;
            let allowed = history.written_off;
            self.require(Invariant::NoReturn, allowed, || {
                format!("{name}'s rebooting progress is changed")
            });
        }
    }

    pub(crate) fn agent_reports(
        &mut self,
        before: &OSUpgradeProgress,
        after: &OSUpgradeProgress,
        now: Timestamp,
    ) {
        let (spec, phase) =
            (&after.spec, after.status.as_ref().map(|s| s.phase).unwrap_or_default());
        let name = &spec.node_name;
        let ends_well = matches!(phase, Phase::Rebooting | Phase::Completed | Phase::Failed);
        self.require(Invariant::NoReturn, !before.is_rebooting() || ends_well, || {
            format!("{name} goes from rebooting to {phase}")
        });

        let history = &mut self.nodes[index_of(name)];
        if phase == Phase::Failed
            && after.current_status().is_some_and(|s| s.reason == "DownloadFailed")
        {
            history
                .lacks_image
                .entry(after.metadata.uid.clone().unwrap_or_default())
                .or_insert(now);
        }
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

    pub(crate) fn admin_deletes_progress(&mut self, progress: &OSUpgradeProgress) {
        let history = &mut self.nodes[index_of(&progress.spec.node_name)];
        history.deleted.extend(progress.metadata.uid.clone());
        history.failures.retain(|[upgrade, ..]| *upgrade != progress.spec.source_ref.name);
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

    fn forget_recovered(&mut self, api: &Api) {
        let out = [0, 1, 2].map(|index| self.is_out_by_itself(index, api));
        self.nodes.iter_mut().for_each(|history| history.known_out.retain(|&other| out[other]));
    }
}

fn is_being_upgraded(index: usize, api: &Api) -> bool {
    let may_reboot = |progress: &OSUpgradeProgress| {
        let finished = progress.current_status().is_some_and(|status| status.phase.is_finished());
        progress.is_rebooting() || (progress.spec.hold_at.is_none() && !finished)
    };
    !api.nodes[NODES[index]].value.managed.protections.is_empty()
        || api.progresses_of(NODES[index]).any(|progress| may_reboot(&progress.object))
}
