//! A machine: the agent's real state machine and the real rules of the bootloader's variables,
//! over two slots that each hold a version.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use osupgrade_agent::decide::{
    Activity, Failure, HostView, JobResult, Memory, NodeProgress, NodeView, Now, Reason, SlotsView,
    Snapshot, Step, Target, Task, decide,
};
use osupgrade_api::OSUpgradeProgress;
use osupgrade_boot::{Boot, BootChange, BootState, PerSlot, Slot};
use osupgrade_catalog::{Checksum, StagedPart, StagedRelease, Version};
use osupgrade_planner::snapshot::Health;

use crate::{
    api::{Api, Cache, StoredProgress, current},
    observer::Observer,
    world::{CONTROL_PLANE, checksum, version},
};

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub(crate) name: &'static str,
    /// Whether a pod runs here that a drain must move.
    pub(crate) occupied: bool,
    /// Whether its etcd pod is Ready. Only a control-plane node has one.
    pub(crate) etcd_is_ready: bool,
    pub(crate) progresses: Cache<StoredProgress>,
    pub(crate) ailments: Ailments,
    variables: BootState,
    /// The checksum of the image in each slot, and the version that it turns out to be.
    slots: PerSlot<Option<(Checksum, Version)>>,
    boots: u32,
    /// `None` while it is down.
    running: Option<Running>,
}

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Ailments {
    pub(crate) agent_stalled: bool,
    pub(crate) not_ready: bool,
    pub(crate) etcd_down: bool,
    /// These three strike once.
    pub(crate) lost_download: bool,
    pub(crate) bad_download: bool,
    pub(crate) bad_boot: bool,
}

#[derive(Clone, Debug, Hash)]
struct Running {
    boot: Boot,
    since: Timestamp,
    staged: Option<StagedRelease>,
    memory: Memory,
}

impl Machine {
    pub(crate) fn new(name: &'static str, api: &Api) -> Self {
        let mut machine = Self {
            name,
            occupied: true,
            etcd_is_ready: true,
            progresses: Cache::default(),
            ailments: Ailments::default(),
            variables: BootState::installed(Slot::A),
            slots: PerSlot { a: Some((checksum(1), version(1))), b: None },
            boots: 0,
            running: None,
        };
        machine.power_on(api);
        machine
    }

    pub(crate) fn version(&self) -> Option<&Version> {
        self.slots[self.running.as_ref()?.boot.slot].as_ref().map(|(_, version)| version)
    }

    /// Like the other moves, this returns whether it changed anything.
    pub(crate) fn power_on(&mut self, api: &Api) -> bool {
        if self.running.is_some() {
            return false;
        }
        let mut pick = || self.variables.power_on().expect("some slot is bootable");
        let mut slot = pick();
        let is_trial = self.variables.next() != Some(slot);
        if is_trial && std::mem::take(&mut self.ailments.bad_boot) {
            slot = self.variables.power_on().expect("the old slot is bootable");
        }
        assert!(self.slots[slot].is_some(), "{} boots a slot that is not whole", self.name);
        self.boots += 1;
        let boot = Boot { slot, id: format!("boot-{}", self.boots) };
        self.running =
            Some(Running { boot, since: api.now, staged: None, memory: Memory::default() });
        true
    }

    pub(crate) fn power_off(&mut self) -> bool {
        self.progresses.thaw();
        self.etcd_is_ready = false;
        self.running.take().is_some()
    }

    pub(crate) fn restart_agent(&mut self) -> bool {
        self.progresses.thaw();
        self.running.as_mut().map(|running| running.memory = Memory::default()).is_some()
    }

    /// Brings the Node's status up to date, as the kubelet or the node lifecycle controller would.
    pub(crate) fn report_node(&self, api: &mut Api, observer: &mut Observer) -> bool {
        let node = &api.nodes[self.name].value;
        let (health, boot_id) = match &self.running {
            None => (Health::Unreachable, node.boot_id.clone()),
            Some(running) if self.ailments.not_ready => (Health::NotReady, running.boot.id.clone()),
            Some(running) => (Health::Ready, running.boot.id.clone()),
        };
        let changed = (health, &boot_id) != (node.health, &node.boot_id);
        if changed {
            // The clock stands still, so this only differs from the time before it.
            let since = node
                .health_since
                .map(|at| at + SignedDuration::from_secs((health != node.health).into()));
            api.edit_node(self.name, |node| {
                (node.health, node.health_since, node.boot_id) = (health, since, boot_id);
            });
            observer.node_reports(self.name, health, api);
        }
        changed
    }

    /// Starts or stops etcd. After a boot it comes up later than the Node.
    pub(crate) fn run_etcd(&mut self, api: &Api) -> bool {
        let node = &api.nodes[self.name].value;
        let is_reported =
            self.running.as_ref().is_some_and(|running| running.boot.id == node.boot_id);
        let is_ready = is_reported && !self.ailments.etcd_down;
        node.labels.contains_key(CONTROL_PLANE)
            && std::mem::replace(&mut self.etcd_is_ready, is_ready) != is_ready
    }

    /// One pass of the agent. Unless `connected`, its reports never arrive.
    pub(crate) fn run_agent(
        &mut self,
        api: &mut Api,
        observer: &mut Observer,
        connected: bool,
    ) -> bool {
        let Some(seen) = self.observe(api).filter(|_| !self.ailments.agent_stalled) else {
            return false;
        };
        let since = self.running.as_ref().map_or(api.now, |running| running.since);
        let now = Now { uptime: api.now.duration_since(since).unsigned_abs(), wall: api.now };
        let steps = decide(&seen, now);
        let is_report = |step: &Step| matches!(step, Step::WriteStatus(_));
        if steps.is_empty() || !(connected || steps.iter().any(is_report)) {
            return false;
        }
        let mut memory = seen.memory;
        for step in steps {
            match step {
                Step::WriteStatus(progress) => {
                    memory.writing_status(&progress);
                    if connected {
                        self.report(*progress, api, observer);
                    }
                }
                Step::RebootWithoutWrite => {
                    unreachable!("the model's variables can always be written")
                }
                Step::Start(job) => memory.running = Some((job, Activity::default())),
                Step::Cancel => memory.running = None,
                Step::CheckHealth => memory.health = Some(Ok(())),
                Step::ChangeBoot(change) => {
                    self.change(&change);
                    memory.boot_changed(&change);
                }
                Step::Reboot(change) => {
                    self.change(&change);
                    observer.agent_reboots(self.name, self.occupied, api);
                    return self.power_off();
                }
            }
        }
        self.running.as_mut().map(|running| running.memory = memory).is_some()
    }

    /// Ends the running job.
    pub(crate) fn finish_job(&mut self) -> bool {
        let Some(Running { boot, memory, .. }) = &self.running else { return false };
        let Some((job, _)) = memory.running.clone().filter(|_| !self.ailments.agent_stalled) else {
            return false;
        };
        let idle = boot.slot.other();
        let failed = |why| Err(Failure::new(why, "the image is bad"));
        let result = match job.task {
            Task::Probe(_) => Ok(None),
            Task::Stage(target) => {
                let (checksum, version) = (target.checksum(), target.release.version);
                self.change(&BootChange::Disable(idle));
                self.running.iter_mut().for_each(|running| running.staged = None);
                let is_lost = std::mem::take(&mut self.ailments.lost_download);
                let whole = !is_lost && !std::mem::take(&mut self.ailments.bad_download);
                self.slots[idle] = whole.then_some((checksum, version));
                let root = StagedPart { digest: checksum, size: 1, source: Default::default() };
                let record = StagedRelease::of_root(checksum, root);
                match whole {
                    true => Ok(Some(record)),
                    false if is_lost => failed(Reason::DownloadFailed),
                    false => failed("ChecksumMismatch".into()),
                }
            }
            Task::Verify(record) => match &self.slots[idle] {
                Some((digest, _)) if *digest == record.parts["root"].digest => Ok(Some(record)),
                _ => failed(Reason::VerificationFailed),
            },
            Task::CheckSwitch(wanted) => match &self.slots[idle] {
                Some((_, version)) if *version == wanted => Ok(None),
                _ => failed(Reason::NoWayBack),
            },
        };
        let Some(Running { staged, memory, .. }) = &mut self.running else { return false };
        *staged = result.clone().ok().flatten().or(staged.take());
        memory.finish_job(result.map_or_else(JobResult::Failed, |_| JobResult::Done));
        true
    }

    fn observe(&self, api: &Api) -> Option<Snapshot> {
        let Running { boot, staged, memory, .. } = self.running.as_ref()?;
        let known =
            self.progresses.view(&api.progresses).values().map(|stored| &stored.value.object);
        let own = known.filter(|object| object.spec.node_name == self.name);
        let progresses: Vec<_> = own.map(|object| with_target(object, api)).collect();
        let mut memory = memory.clone();
        memory.forget_unwanted(&progresses);
        let node = &api.nodes[self.name].value;
        let ready_on = node.is_ready().then(|| node.boot_id.clone());
        Some(Snapshot {
            node_name: self.name.into(),
            node: NodeView { uid: node.uid.clone(), ready_on, is_fresh: true },
            progresses: Some(progresses),
            host: HostView {
                boot_id: boot.id.clone(),
                version: Ok(self.version()?.clone()),
                slots: Ok(SlotsView {
                    boot: boot.clone(),
                    state: self.variables.clone(),
                    staged: staged.clone(),
                    recorded: None,
                }),
                try_is_spent: false,
                keys: Ok(Default::default()),
                confirm_timeout: Duration::from_secs(600),
                accepted_hazards: Vec::new(),
            },
            memory,
        })
    }

    fn report(&mut self, progress: OSUpgradeProgress, api: &mut Api, observer: &mut Observer) {
        let name = progress.metadata.name.clone().unwrap_or_default();
        let resource_version = progress.metadata.resource_version.as_deref().unwrap_or_default();
        if let Some(before) = current(&api.progresses, &name, resource_version) {
            observer.agent_reports(&before.object, &progress, api.now);
            api.put_progress(progress);
        }
        self.progresses.learn(&api.progresses, &name);
    }

    fn change(&mut self, change: &BootChange) {
        let boot = &self.running.as_ref().expect("the machine is up").boot;
        match self.variables.apply(boot, change) {
            Ok(variables) => self.variables = variables,
            Err(refusal) => panic!("the agent of {} asks for {change:?}: {refusal}", self.name),
        }
    }

    pub(crate) fn hash(&self, api: &Api, hasher: &mut impl Hasher) {
        (self.occupied, self.etcd_is_ready, &self.ailments, &self.variables, &self.slots)
            .hash(hasher);
        (self.boots, &self.running).hash(hasher);
        self.progresses.hash(&api.progresses, hasher);
    }
}

fn with_target(object: &OSUpgradeProgress, api: &Api) -> NodeProgress {
    let spec = &object.spec;
    let target = match Target::from_spec(spec) {
        Some(target) if api.upgrades.contains_key(&spec.source_ref.name) => target,
        _ => Err(Failure::new(Reason::ParentNotFound, "there is no such OSUpgrade")),
    };
    let parent_uid = api.upgrades.get(&spec.source_ref.name).map(|stored| stored.value.uid.clone());
    NodeProgress { object: object.clone(), target: Some(target), parent_uid }
}
