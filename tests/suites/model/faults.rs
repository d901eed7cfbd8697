//! What goes wrong, what admins do in mid-rollout, and how each comes to an end.

use jiff::SignedDuration;
use osupgrade_api::{Phase, label};
use osupgrade_planner::{records_nonce, snapshot::NodeProgress};

use crate::{
    controller::{Controller, Kind},
    world::{NODES, RETRY_INTERVAL, SOAK, UPGRADE, World, upgrade, version},
};

/// A number is a controller's or a node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fault {
    /// The leader is killed, and what it had yet to send is lost.
    Crash,
    /// It is killed with writes on their way, which arrive late.
    CrashInFlight,
    /// Another takes the lead, on this node, and the first does not know.
    SecondLeader(usize),
    StallController(usize),
    FreezeWatch(usize, Kind),
    LoseReply(usize),

    RestartAgent(usize),
    StallAgent(usize),
    FreezeAgentWatch(usize),
    LoseReports(usize),
    CutPower(usize),
    NotReady(usize),
    EtcdDown(usize),
    /// A download breaks off for good, which only makes its node wait.
    LoseDownload(usize),
    BadDownload(usize),
    BadBoot(usize),
    RefuseEvictions,
    CloseGate,
    FailHook,
    /// Enough time passes for every timeout.
    Hour,

    Pause,
    Retarget,
    Retry,
    Delete,
    /// A second OSUpgrade, of a higher priority and another version.
    Rival,
    DeleteProgress(usize),
    Cordon(usize),
    Skip(usize),
}

impl Fault {
    pub(crate) fn all(world: &World) -> impl Iterator<Item = Self> {
        use Fault::*;
        let of_node: [fn(usize) -> Self; 14] = [
            SecondLeader,
            RestartAgent,
            StallAgent,
            FreezeAgentWatch,
            LoseReports,
            CutPower,
            NotReady,
            EtcdDown,
            LoseDownload,
            BadDownload,
            BadBoot,
            DeleteProgress,
            Cordon,
            Skip,
        ];
        let of_controller = |c| {
            let watches =
                [Kind::Nodes, Kind::Progresses, Kind::Upgrades].map(|k| FreezeWatch(c, k));
            watches.into_iter().chain([StallController(c), LoseReply(c)])
        };
        [
            Crash,
            CrashInFlight,
            RefuseEvictions,
            CloseGate,
            FailHook,
            Hour,
            Pause,
            Retarget,
            Retry,
            Delete,
            Rival,
        ]
        .into_iter()
        .chain((0..world.controllers.len()).flat_map(of_controller))
        .chain(of_node.into_iter().flat_map(|fault| (0..NODES.len()).map(fault)))
    }

    /// Whether a node may rightly fail for it, and the rollout halt.
    fn can_fail_a_node(self) -> bool {
        matches!(
            self,
            Self::CutPower(_)
                | Self::BadDownload(_)
                | Self::BadBoot(_)
                | Self::FailHook
                | Self::Hour
        )
    }
}

fn raise(flag: &mut bool) -> bool {
    !std::mem::replace(flag, true)
}

impl World {
    /// Returns whether the fault could strike.
    pub(crate) fn suffer(&mut self, fault: Fault, locks_use_cas: bool) -> bool {
        let can_fail_the_soak = self.has_canary && fault == Fault::NotReady(0);
        self.may_halt |= fault.can_fail_a_node() || can_fail_the_soak;
        let Self { api, controllers, machines, observer, .. } = self;
        let alone = controllers.len() == 1;
        match fault {
            Fault::Crash => {
                controllers[0] = Controller::start(api, controllers[0].own_node);
                true
            }
            Fault::CrashInFlight if alone && !controllers[0].in_flight.is_empty() => {
                (controllers[0].dead, controllers[0].stalled) = (true, true);
                controllers.insert(0, Controller::start(api, None));
                true
            }
            Fault::SecondLeader(node) if alone => {
                controllers.insert(0, Controller::start(api, Some(NODES[node])));
                true
            }
            Fault::CrashInFlight | Fault::SecondLeader(_) => false,
            Fault::StallController(c) => raise(&mut controllers[c].stalled),
            Fault::FreezeWatch(c, kind) => controllers[c].freeze(api, kind),
            Fault::LoseReply(c) => self.deliver(c, 0, locks_use_cas, false),

            Fault::RestartAgent(node) => machines[node].restart_agent(),
            Fault::StallAgent(node) => raise(&mut machines[node].ailments.agent_stalled),
            Fault::FreezeAgentWatch(node) => machines[node].progresses.freeze(&api.progresses),
            Fault::LoseReports(node) => machines[node].run_agent(api, observer, false),
            Fault::CutPower(node) => machines[node].power_off(),
            Fault::NotReady(node) => raise(&mut machines[node].ailments.not_ready),
            Fault::EtcdDown(node) => {
                raise(&mut machines[node].ailments.etcd_down) && machines[node].run_etcd(api)
            }
            Fault::CloseGate => self.has_canary && raise(&mut self.gate_is_closed),
            Fault::FailHook => api.jobs.are_used && raise(&mut api.jobs.next_fails),
            Fault::LoseDownload(node) => raise(&mut machines[node].ailments.lost_download),
            Fault::BadDownload(node) => raise(&mut machines[node].ailments.bad_download),
            Fault::BadBoot(node) => raise(&mut machines[node].ailments.bad_boot),
            Fault::RefuseEvictions => raise(&mut self.evictions_refused),
            Fault::Hour => {
                // In that time Kubernetes notices a machine that is down.
                for machine in machines {
                    machine.report_node(api, observer);
                }
                // It also ends a Job that has reached its deadline.
                let next_fails = std::mem::replace(&mut api.jobs.next_fails, true);
                api.jobs.finish();
                api.jobs.next_fails = next_fails;
                api.now += SignedDuration::from_hours(1);
                true
            }
            _ => self.admin_does(fault),
        }
    }

    fn admin_does(&mut self, edit: Fault) -> bool {
        let Self { api, observer, .. } = self;
        let ours = api.upgrades.get(UPGRADE).map(|stored| stored.value.clone());
        match (edit, ours.filter(|upgrade| !upgrade.deleting)) {
            (Fault::Pause, Some(old)) if !old.spec.paused => {
                api.edit_upgrade(UPGRADE, |upgrade| upgrade.spec.paused = true);
            }
            (Fault::Retarget, Some(old)) if old.spec.desired_version != version(3).as_str() => {
                api.edit_upgrade(UPGRADE, |upgrade| {
                    upgrade.spec.desired_version = version(3).into()
                });
            }
            (Fault::Retry, Some(_)) => api.edit_upgrade(UPGRADE, |u| u.spec.retry_nonce.push('x')),
            (Fault::Delete, Some(_)) => {
                observer.admin_deletes_upgrade(UPGRADE);
                api.edit_upgrade(UPGRADE, |upgrade| upgrade.deleting = true);
            }
            (Fault::Rival, _) if !api.upgrades.contains_key("rival") => {
                let mut rival = upgrade("rival", 3, observer.max_unavailable);
                rival.spec.priority = 1;
                api.put_upgrade(rival);
            }
            (Fault::DeleteProgress(node), _) => {
                let progress =
                    api.progresses_of(NODES[node]).find(|progress| !progress.trimmed.deleting);
                let Some(progress) = progress.cloned() else { return false };
                observer.admin_deletes_progress(&progress.object);
                api.delete_progress(&progress.trimmed.name);
            }
            (Fault::Cordon(node), _) if !api.nodes[NODES[node]].value.managed.unschedulable => {
                api.edit_node(NODES[node], |node| node.managed.unschedulable = true);
                observer.admin_cordons(node, true, api);
            }
            (Fault::Skip(node), _)
                if !api.nodes[NODES[node]].value.labels.contains_key(label::SKIP) =>
            {
                api.edit_node(NODES[node], |n| {
                    drop(n.labels.insert(label::SKIP.into(), "true".into()))
                });
            }
            _ => return false,
        }
        true
    }

    /// Ends the faults that last, one kind at a time. Returns whether there was any.
    pub(crate) fn recover(&mut self, which: Recovery) -> bool {
        let Self { api, controllers, machines, observer, .. } = self;
        match which {
            Recovery::Resume => controllers.iter_mut().any(|c| std::mem::take(&mut c.stalled)),
            Recovery::Resync => controllers.iter_mut().any(|c| c.resync(api)),
            Recovery::Thaw => controllers.iter_mut().any(Controller::thaw),
            Recovery::Agent => machines.iter_mut().any(|machine| {
                std::mem::take(&mut machine.ailments.agent_stalled) || machine.progresses.thaw()
            }),
            Recovery::Ready => machines.iter_mut().any(|m| {
                std::mem::take(&mut m.ailments.not_ready)
                    || std::mem::take(&mut m.ailments.etcd_down)
            }),
            Recovery::StepDown => {
                let is_over = controllers.get(1).is_some_and(|old| old.in_flight.is_empty());
                is_over && controllers.pop().is_some()
            }
            Recovery::AllowEvictions => {
                controllers.iter_mut().for_each(Controller::forget_refusals);
                std::mem::take(&mut self.evictions_refused)
            }
            Recovery::OpenGate => {
                let forgot = controllers.iter_mut().any(Controller::forget_closed_gate);
                std::mem::take(&mut self.gate_is_closed) || forgot
            }
            Recovery::EndSoak => {
                let mut progresses =
                    api.progresses.values().map(|stored| &stored.value.trimmed.state);
                let is_soaking = progresses.any(|state| {
                    let starts = [state.released.as_ref().map(|r| r.at), state.soaks_from];
                    state.soak_baseline.is_some() && starts.contains(&Some(api.now))
                });
                api.now += if is_soaking { SOAK } else { SignedDuration::ZERO };
                is_soaking
            }
            Recovery::EndRetryInterval => {
                let mut states = api.progresses.values().map(|stored| &stored.value.trimmed.state);
                let is_waiting = states.any(|state| state.download_failed == Some(api.now));
                api.now += if is_waiting { RETRY_INTERVAL } else { SignedDuration::ZERO };
                is_waiting
            }
            Recovery::Unpause => {
                let paused = api.upgrades.get(UPGRADE).is_some_and(|u| u.value.spec.paused);
                if paused {
                    api.edit_upgrade(UPGRADE, |upgrade| upgrade.spec.paused = false);
                }
                paused
            }
            // A node whose `afterReboot` hook has failed stays locked until an admin acts.
            Recovery::RetryHook => {
                let is_held = api.locks.by_node.values().any(|lock| lock.hooks.failed_after_reboot);
                let nonce = api.upgrades.get(UPGRADE).map(|u| &u.value.spec.retry_nonce);
                // A nonce that was set during the node's turn, before it failed, is noted in its
                // lock. That one asks for no retry, so the admin has to set another.
                let is_in_lock = |progress: &NodeProgress| {
                    let lock = api.locks.by_node.get(&progress.spec.node_uid);
                    lock.zip(nonce).is_some_and(|(lock, nonce)| records_nonce(lock, nonce))
                };
                let has_failed = |progress: &NodeProgress| {
                    progress.phase() == Some(Phase::Failed)
                        && (Some(&progress.state.nonce) == nonce || is_in_lock(progress))
                };
                let retries =
                    is_held && api.progresses.values().any(|p| has_failed(&p.value.trimmed));
                if retries {
                    api.edit_upgrade(UPGRADE, |upgrade| upgrade.spec.retry_nonce.push('x'));
                }
                retries
            }
            // An admin who uncordons a node under an upgrade's hands is outside the model.
            Recovery::Uncordon => (0..NODES.len()).any(|index| {
                let is_free = api.nodes[NODES[index]].value.managed.lock.is_none();
                let lifts = observer.has_admin_cordon(index) && is_free;
                if lifts {
                    api.edit_node(NODES[index], |node| node.managed.unschedulable = false);
                    observer.admin_cordons(index, false, api);
                    machines[index].occupied = true;
                }
                lifts
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Recovery {
    Resume,
    Resync,
    Thaw,
    Agent,
    Ready,
    StepDown,
    AllowEvictions,
    OpenGate,
    EndSoak,
    EndRetryInterval,
    Unpause,
    RetryHook,
    Uncordon,
}

impl Recovery {
    pub(crate) const ALL: [Self; 13] = [
        Self::Resume,
        Self::Resync,
        Self::Thaw,
        Self::Agent,
        Self::Ready,
        Self::StepDown,
        Self::AllowEvictions,
        Self::OpenGate,
        Self::EndSoak,
        Self::EndRetryInterval,
        Self::Unpause,
        Self::RetryHook,
        Self::Uncordon,
    ];
}
