//! A node in memory: it takes the steps that [`decide`] returns, as the daemon would.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use osupgrade_api::{
    Hold, ImageRef, OSNodeStatus, OSUpgradeProgress, OSUpgradeProgressSpec,
    OSUpgradeProgressStatus, condition, label,
};
use osupgrade_boot::{Boot, BootChange, BootState, Hazard, PerSlot, Slot, SlotState};
use osupgrade_catalog::{Checksum, DigestSource, StagedPart, StagedRelease};
use osupgrade_image::TrustedKeys;

use crate::decide::*;

/// `confirmTimeout`.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

/// A public key, and its signature of the image of `v2`.
pub(super) const KEY: &str = "-----BEGIN PUBLIC KEY-----
MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEcoeJaPMinG3nwq7YVCto+EFca2af
VTLLRhKH+Ty46xKRvTdCMPQAErWIqkGH+rzIHkC2nLo1A7OB6ejjlBQMWg==
-----END PUBLIC KEY-----";
pub(super) const SIGNATURE_OF_V2: &str = "MEUCIGZZ+of6aSpEvjVUnY/a+kVhgMWngT4vnGLRRhuPced/\
    AiEAmrLrMXmZeUhA9SJva7Pe6jp88QNF6eulNiS/wx7X6FM=";

/// The checksum, and the digest, of the image of `v1`, `v2` and so on.
pub(super) fn checksum(version: &str) -> Checksum {
    format!("{:0>64}", &version[1..]).parse().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnReboot {
    Reboot,
    /// The command succeeds, and nothing comes of it.
    Ignore,
    Fail,
}

/// It starts with `v1` in slot a. A test changes the public fields, and calls [`Node::run`].
pub(super) struct Node {
    pub objects: Vec<OSUpgradeProgress>,
    /// The UID of the OSUpgrade, if there is one.
    pub parent: Option<&'static str>,
    pub api_reachable: bool,
    pub loses_status_writes: bool,
    pub ready: bool,
    pub health: Result<(), String>,
    pub keys: Vec<String>,
    pub accepted_hazards: Vec<Hazard>,
    /// The version that was written to each slot, if it is whole.
    pub content: PerSlot<Option<String>>,
    /// What os-release says in slot b, if it is not the version that was written.
    pub os_release_in_b: Option<Result<&'static str, ()>>,
    pub slot_b_panics: bool,
    pub variables: BootState,
    pub variables_readable: bool,
    pub variables_writable: bool,
    pub staged: Option<StagedRelease>,
    /// The record in `stateDir`.
    pub recorded: Option<StagedRelease>,
    /// How every job ends, if not well.
    pub job_failure: Option<JobResult>,
    pub on_reboot: OnReboot,
    pub memory: Memory,
    /// What `doctor` would find.
    pub obstacles: Vec<Failure>,
    /// The wall clock, in seconds.
    pub clock: i64,

    /// Every slot that the bootloader started, in order.
    pub boots: Vec<Slot>,
    pub reboot_requests: usize,
    /// The jobs that were started, in order.
    pub jobs: Vec<&'static str>,
    /// Every status that was written, as `phase/reason`.
    pub reports: Vec<String>,
    /// Every status of the OSNode that was written.
    pub os_node: Vec<OSNodeStatus>,

    pub boot: Boot,
    uptime: Duration,
    try_is_spent: bool,
    created: usize,
}

/// What an admin or the controller does, and what a test looks at.
impl Node {
    pub(super) fn new() -> Self {
        Self {
            objects: Vec::new(),
            parent: Some("first-uid"),
            api_reachable: true,
            loses_status_writes: false,
            ready: true,
            health: Ok(()),
            keys: Vec::new(),
            accepted_hazards: Vec::new(),
            content: PerSlot { a: Some("v1".into()), b: None },
            os_release_in_b: None,
            slot_b_panics: false,
            variables: BootState::installed(Slot::A),
            variables_readable: true,
            variables_writable: true,
            staged: None,
            recorded: None,
            job_failure: None,
            on_reboot: OnReboot::Reboot,
            memory: Memory::default(),
            obstacles: Vec::new(),
            clock: 0,
            os_node: Vec::new(),
            boots: vec![Slot::A],
            reboot_requests: 0,
            jobs: Vec::new(),
            reports: Vec::new(),
            boot: Boot { slot: Slot::A, id: "boot-1".into() },
            uptime: Duration::ZERO,
            try_is_spent: false,
            created: 0,
        }
    }

    /// A node with one OSUpgradeProgress, on which the agent has yet to run.
    pub(super) fn asked_for(version: &str, hold: Option<Hold>) -> Self {
        let mut node = Self::new();
        node.create(version, hold);
        node
    }

    /// A node that has `v2` in slot b, and waits for its turn to reboot.
    pub(super) fn staged() -> Self {
        let mut node = Self::asked_for("v2", Some(Hold::Reboot));
        node.run().is("staged/Held");
        node
    }

    /// A node whose agent was killed just after it wrote `rebooting`.
    pub(super) fn about_to_arm() -> Self {
        let mut node = Self::asked_for("v2", None);
        node.run_until(|node| node.objects[0].is_rebooting()).restart_agent();
        node.assert_undisturbed();
        node
    }

    /// A node that has armed slot b and asked for a reboot, of which nothing came.
    pub(super) fn armed() -> Self {
        let mut node = Self::asked_for("v2", None);
        node.on_reboot = OnReboot::Ignore;
        assert_eq!(node.run().variables.next(), Some(Slot::B));
        node.on_reboot = OnReboot::Reboot;
        node
    }

    /// A node that runs slot b on trial, and whose Node is not Ready.
    pub(super) fn on_trial() -> Self {
        let mut node = Self::asked_for("v2", None);
        node.ready = false;
        node.run().is("rebooting/NodeNotReady");
        node
    }

    /// Adds an OSUpgradeProgress as a person writes it. The methods below are about the newest.
    pub(super) fn create(&mut self, version: &str, hold_at: Option<Hold>) -> &mut Self {
        self.created += 1;
        let spec =
            OSUpgradeProgressSpec { node_name: "edge".into(), hold_at, ..Default::default() };
        let mut object = OSUpgradeProgress::new(&format!("object-{}", self.created), spec);
        object.metadata.uid = Some(format!("uid-{}", self.created));
        self.objects.push(object);
        self.retarget(version)
    }

    /// Adds one as the controller makes it, for the OSUpgrade with the UID `owner`.
    pub(super) fn create_owned(&mut self, version: &str, owner: Option<&str>) -> &mut Self {
        let metadata = &mut self.create(version, None).objects.last_mut().unwrap().metadata;
        metadata.finalizers = Some(vec![label::FINALIZER.into()]);
        metadata.owner_references = owner.map(|uid| {
            vec![OwnerReference { uid: uid.into(), controller: Some(true), ..Default::default() }]
        });
        self
    }

    pub(super) fn edit(&mut self, change: impl FnOnce(&mut OSUpgradeProgressSpec)) -> &mut Self {
        let object = self.objects.last_mut().unwrap();
        change(&mut object.spec);
        object.metadata.generation = Some(object.metadata.generation.unwrap_or(0) + 1);
        self
    }

    pub(super) fn retarget(&mut self, version: &str) -> &mut Self {
        let (url, checksum) = ("https://example.com/image".into(), checksum(version).to_string());
        let image = ImageRef { url, checksum, ..Default::default() };
        self.edit(|spec| (spec.target_version, spec.image) = (version.into(), Some(image)))
    }

    /// Asks for a slot switch, with no image.
    pub(super) fn switch_to(&mut self, version: &str) -> &mut Self {
        self.edit(|spec| {
            (spec.target_version, spec.image) = (version.into(), None);
            (spec.switch_slot, spec.allow_downgrade) = (true, true);
        })
    }

    pub(super) fn hold(&mut self, hold: Option<Hold>) -> &mut Self {
        self.edit(|spec| spec.hold_at = hold)
    }

    pub(super) fn retry(&mut self) -> &mut Self {
        self.edit(|spec| spec.retry_nonce.push('x'))
    }

    pub(super) fn status(&self) -> &OSUpgradeProgressStatus {
        self.objects.last().unwrap().status.as_ref().expect("the agent has reported")
    }

    /// Asserts the status, given as `phase/reason`.
    #[track_caller]
    pub(super) fn is(&mut self, expected: &str) -> &mut Self {
        assert_eq!(summary(self.status()), expected, "{}", self.status().message);
        self
    }

    #[track_caller]
    pub(super) fn says(&mut self, part: &str) -> &mut Self {
        let message = &self.status().message;
        assert!(message.contains(part), "{part:?} is not in {message:?}");
        self
    }

    pub(super) fn condition(&self, type_: &str) -> Option<bool> {
        condition::holds(&self.status().conditions, type_)
    }

    /// The node never left slot a, and a power cut would not take it to slot b.
    #[track_caller]
    pub(super) fn assert_undisturbed(&self) {
        assert_eq!((self.boot.slot, self.reboot_requests), (Slot::A, 0));
        assert_eq!(self.variables.slots.b, SlotState::Disabled);
    }

    #[track_caller]
    pub(super) fn assert_untouched(&self) {
        self.assert_undisturbed();
        assert!(!self.jobs.contains(&"stage"), "slot b was written");
    }
}

/// The machine and the agent.
impl Node {
    /// Runs the agent until it has nothing left to do, or only repeats itself.
    pub(super) fn run(&mut self) -> &mut Self {
        self.run_until(|_| false)
    }

    pub(super) fn run_until(&mut self, stop: impl Fn(&Self) -> bool) -> &mut Self {
        let mut passes = Vec::new();
        while !stop(self) {
            let wall = jiff::Timestamp::from_second(self.clock).unwrap();
            let (seen, now) = (self.observe(), Now { uptime: self.uptime, wall });
            let steps = decide(&seen, now);
            if self.update_os_node(&seen, &steps, now) && steps.is_empty() {
                continue;
            }
            if steps.is_empty() && self.memory.running.is_some() {
                self.finish_job();
                continue;
            }
            if steps.is_empty() || passes.ends_with(&vec![steps.clone(); 5]) {
                break;
            }
            steps.iter().for_each(|step| self.take(step));
            passes.push(steps);
            assert!(passes.len() < 200, "the agent does not come to rest: {:?}", self.reports);
        }
        self
    }

    /// Lets the agent look at the host, then lets time pass, then runs it.
    pub(super) fn wait(&mut self, time: Duration) -> &mut Self {
        self.observe();
        self.uptime += time;
        self.run()
    }

    pub(super) fn restart_agent(&mut self) -> &mut Self {
        self.memory = Memory::default();
        self
    }

    pub(super) fn power_cycle(&mut self) -> &mut Self {
        let mut slot = self.variables.power_on().expect("some slot is bootable");
        if slot == Slot::B && self.slot_b_panics {
            self.boots.push(slot);
            slot = self.variables.power_on().expect("the old slot is bootable");
        }
        self.boot_into(slot)
    }

    /// Starts `slot`, whatever the variables say.
    pub(super) fn boot_into(&mut self, slot: Slot) -> &mut Self {
        assert!(self.content[slot].is_some(), "slot {slot} is booted, but is not whole");
        self.boots.push(slot);
        self.boot = Boot { slot, id: format!("boot-{}", self.boots.len()) };
        self.try_is_spent = self.variables.slots[slot] == SlotState::TriesExhausted;
        (self.uptime, self.staged) = (Duration::ZERO, None);
        self.restart_agent()
    }

    /// Changes the variables as a host command does.
    pub(super) fn apply(&mut self, change: &BootChange) -> &mut Self {
        self.variables = self.variables.apply(&self.boot, change).expect("the change is allowed");
        self.try_is_spent &= self.variables.open_trial(&self.boot).is_some();
        self
    }

    fn observe(&mut self) -> Snapshot {
        let Boot { slot, id } = self.boot.clone();
        let written = Ok(self.content[slot].as_deref().unwrap());
        let version = self.os_release_in_b.filter(|_| slot == Slot::B).unwrap_or(written);
        let slots = SlotsView {
            boot: self.boot.clone(),
            state: self.variables.clone(),
            staged: self.staged.clone(),
            recorded: self.recorded.clone(),
        };
        let host = HostView {
            boot_id: id.clone(),
            version: (version.map(|text| text.parse().unwrap()))
                .map_err(|()| Failure::new(Reason::VersionUnknown, "no IMAGE_VERSION")),
            slots: self.variables_readable.then_some(slots).ok_or(cannot("read")),
            try_is_spent: self.try_is_spent,
            keys: Ok(TrustedKeys::parse(&self.keys).unwrap()),
            confirm_timeout: TIMEOUT,
            accepted_hazards: self.accepted_hazards.clone(),
        };
        let progresses: Vec<_> = self.objects.iter().map(|object| self.look_up(object)).collect();
        self.memory.host_was_read(&host, self.uptime);
        self.memory.forget_unwanted(&progresses);
        // A Node that is not Ready on this boot still shows the last boot on which it was.
        let ready_on = Some(if self.ready { id } else { "an-earlier-boot".into() });
        Snapshot {
            node_name: "edge".into(),
            node: NodeView { uid: "node-uid".into(), ready_on, is_fresh: self.api_reachable },
            progresses: Some(progresses),
            host,
            memory: self.memory.clone(),
        }
    }

    /// Returns whether it wrote.
    fn update_os_node(&mut self, seen: &Snapshot, steps: &[Step], now: Now) -> bool {
        let in_idle_slot = self.content[self.boot.slot.other()].as_ref();
        let inspection = Inspection {
            bootloader: "grub",
            obstacles: self.obstacles.clone(),
            idle_version: in_idle_slot.map(|version| version.parse().unwrap()),
        };
        let last = self.os_node.last();
        let status = os_node_status(seen, steps, &inspection, None, last, now);
        let writes = os_node_is_due(seen, steps, last, now) && last != Some(&status);
        self.os_node.extend(writes.then_some(status));
        assert!(self.os_node.len() < 200, "the OSNode does not come to rest");
        writes
    }

    fn look_up(&self, object: &OSUpgradeProgress) -> NodeProgress {
        let spec = &object.spec;
        let target = match self.parent {
            Some(_) => Target::from_spec(spec).unwrap(),
            None => Err(Failure::new(Reason::ParentNotFound, "there is no such OSUpgrade")),
        };
        let parent_uid = self.parent.map(str::to_owned);
        NodeProgress { object: object.clone(), target: Some(target), parent_uid }
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::WriteStatus(object) => {
                self.memory.writing_status(object);
                if self.api_reachable && !self.loses_status_writes {
                    self.reports.extend(object.status.as_ref().map(summary));
                    let is_it = |o: &&mut OSUpgradeProgress| o.metadata.uid == object.metadata.uid;
                    self.objects.iter_mut().find(is_it).unwrap().clone_from(object);
                }
            }
            Step::Start(job) => self.start(job),
            Step::Cancel => self.memory.running = None,
            Step::CheckHealth => self.memory.health = Some(self.health.clone()),
            Step::ChangeBoot(change) => {
                let after = self.variables.apply(&self.boot, change).expect("a safe change");
                if self.variables_writable || after == self.variables {
                    self.apply(change).memory.boot_changed(change);
                } else {
                    self.memory.boot_change_failed(change, &cannot("write"));
                }
            }
            Step::Reboot(change) => self.apply(change).reboot(),
            Step::RebootWithoutWrite => self.reboot(),
        }
    }

    fn start(&mut self, job: &Job) {
        let kind = match job.task {
            Task::Probe(_) => "probe",
            Task::Verify(_) => "verify",
            Task::CheckSwitch(_) => "check",
            Task::Stage(_) => {
                let idle = self.boot.slot.other();
                self.apply(&BootChange::Disable(idle));
                (self.content[idle], self.staged) = (None, None);
                "stage"
            }
        };
        self.jobs.push(kind);
        self.memory.running = Some((job.clone(), Activity::default()));
    }

    fn finish_job(&mut self) {
        let (job, _) = self.memory.running.clone().unwrap();
        let in_slot = &mut self.content[self.boot.slot.other()];
        let mut result = JobResult::Done;
        match (self.job_failure.clone(), job.task) {
            (Some(failure), _) => result = failure,
            (None, Task::Probe(_)) => {}
            (None, Task::CheckSwitch(version)) => {
                let found = in_slot.as_deref().unwrap_or("nothing");
                if found != version.as_str() {
                    let message = format!("the slot holds {found}");
                    result = JobResult::Failed(Failure::new(Reason::NoWayBack, message));
                }
            }
            (None, Task::Stage(target)) => {
                *in_slot = Some(target.version().to_string());
                let root =
                    StagedPart { digest: target.checksum(), size: 1, source: DigestSource::File };
                self.staged = Some(StagedRelease::of_root(target.checksum(), root));
            }
            (None, Task::Verify(image))
                if in_slot.as_deref().map(checksum) == Some(image.parts["root"].digest) =>
            {
                self.staged = Some(image);
            }
            (None, Task::Verify(_)) => {
                (self.staged, self.recorded) = (None, None);
                result = JobResult::Failed(Failure::new(Reason::VerificationFailed, "it differs"));
            }
        }
        self.memory.finish_job(result);
    }

    fn reboot(&mut self) {
        self.reboot_requests += 1;
        match self.on_reboot {
            OnReboot::Reboot => _ = self.power_cycle(),
            OnReboot::Ignore => self.memory.reboot_command_ran(Ok(()), self.uptime),
            OnReboot::Fail => self.memory.reboot_command_ran(Err("refused".into()), self.uptime),
        }
    }
}

fn summary(OSUpgradeProgressStatus { phase, reason, .. }: &OSUpgradeProgressStatus) -> String {
    format!("{phase}/{reason}")
}

fn cannot(verb: &str) -> Failure {
    Failure::new("BootloaderFailed".into(), format!("cannot {verb} grubenv"))
}
