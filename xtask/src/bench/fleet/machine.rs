//! A machine with no disk and no process, around the agent's real state machine. So it reports
//! what a real agent would, and when.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use osupgrade_agent::decide::{
    Activity, HostView, Job, JobResult, Memory, NodeProgress, NodeView, Now, SlotsView, Snapshot,
    Step, Target, Task, VerifiedImage, decide,
};
use osupgrade_api::OSUpgradeProgress;
use osupgrade_boot::{Boot, BootChange, BootState, Slot};

pub(super) const FIRST_BOOT: &str = "00000000-0000-4000-8000-000000000001";
const SECOND_BOOT: &str = "00000000-0000-4000-8000-000000000002";

pub(super) struct Machine {
    name: String,
    node: NodeView,
    variables: BootState,
    boot: Boot,
    booted: Instant,
    staged: Option<VerifiedImage>,
    memory: Memory,
}

/// What a machine needs of the world, to get any further.
pub(super) enum Need {
    Report(Box<OSUpgradeProgress>),
    /// Time for its preflight, or its staging.
    Work,
    /// Time for its reboot.
    Reboot,
    /// Its kubelet's report of this boot.
    NodeReady(String),
    /// Another spec.
    Nothing,
}

impl Machine {
    pub(super) fn new(name: String, uid: String) -> Self {
        Self {
            name,
            node: NodeView { uid, ready_on: Some(FIRST_BOOT.into()), is_fresh: true },
            variables: BootState::installed(Slot::A),
            boot: Boot { slot: Slot::A, id: FIRST_BOOT.into() },
            booted: Instant::now(),
            staged: None,
            memory: Memory::default(),
        }
    }

    /// Takes the agent's steps up to the next need, which the caller then meets.
    pub(super) fn advance(&mut self, object: &OSUpgradeProgress) -> Result<Need> {
        loop {
            let now = Now { uptime: self.booted.elapsed(), wall: jiff::Timestamp::now() };
            match decide(&self.snapshot(object)?, now).into_iter().next() {
                Some(Step::WriteStatus(object)) => return Ok(Need::Report(object)),
                Some(Step::Start(job)) => self.memory.running = Some((job, Activity::default())),
                Some(Step::CheckHealth) => self.memory.health = Some(Ok(())),
                Some(Step::ChangeBoot(change)) => self.change(&change)?,
                Some(Step::Reboot(change)) => return self.reboot(&change).map(|()| Need::Reboot),
                Some(step) => bail!("the agent of {} asks for {step:?}", self.name),
                None if self.memory.running.is_some() => {
                    self.finish_job();
                    return Ok(Need::Work);
                }
                // The agent comes up before the Node is Ready, which costs it one more report.
                None if self.node.ready_on.as_ref() != Some(&self.boot.id) => {
                    self.node.ready_on = Some(self.boot.id.clone());
                    return Ok(Need::NodeReady(self.boot.id.clone()));
                }
                None => return Ok(Need::Nothing),
            }
        }
    }

    /// Whether it runs the new slot, and has confirmed it.
    pub(super) fn is_upgraded(&self) -> bool {
        self.boot.slot == Slot::B && self.variables.open_trial(&self.boot).is_none()
    }

    fn finish_job(&mut self) {
        if let Some((Job { task: Task::Stage(Target { checksum, .. }), .. }, _)) =
            self.memory.running
        {
            self.staged = Some(VerifiedImage {
                checksum,
                digest: checksum,
                size: 1,
                digest_source: Default::default(),
            });
        }
        self.memory.finish_job(JobResult::Done);
    }

    fn change(&mut self, change: &BootChange) -> Result<()> {
        self.variables = self.variables.apply(&self.boot, change)?;
        self.memory.boot_changed(change);
        Ok(())
    }

    fn reboot(&mut self, change: &BootChange) -> Result<()> {
        self.change(change)?;
        let slot = self.variables.power_on().context("no slot boots")?;
        self.boot = Boot { slot, id: SECOND_BOOT.into() };
        (self.booted, self.staged, self.memory) = (Instant::now(), None, Memory::default());
        Ok(())
    }

    fn snapshot(&self, object: &OSUpgradeProgress) -> Result<Snapshot> {
        let spec = &object.spec;
        let target = spec.image.as_ref().map(|i| Target::from_image(&spec.target_version, i));
        let parent_uid = object.owner_uid().map(str::to_owned);
        let version = if self.boot.slot == Slot::A { "v1.0.0" } else { &spec.target_version };
        Ok(Snapshot {
            node_name: self.name.clone(),
            node: self.node.clone(),
            progresses: Some(vec![NodeProgress { object: object.clone(), target, parent_uid }]),
            host: HostView {
                boot_id: self.boot.id.clone(),
                version: Ok(version.parse()?),
                slots: Ok(SlotsView {
                    boot: self.boot.clone(),
                    state: self.variables.clone(),
                    staged: self.staged.clone(),
                }),
                try_is_spent: false,
                keys: Ok(Default::default()),
                confirm_timeout: Duration::from_secs(600),
                accepted_hazards: Vec::new(),
            },
            memory: self.memory.clone(),
        })
    }
}
