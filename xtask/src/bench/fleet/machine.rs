//! A machine with no disk and no process, around the agent's real state machine. So it reports
//! what a real agent would, and when.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use osupgrade_agent::decide::{
    Activity, HostView, Inspection, Job, JobResult, Memory, NodeProgress, NodeView, Now, SlotsView,
    Snapshot, Step, Target, Task, decide, os_node_is_due, os_node_status,
};
use osupgrade_api::{OSNodeStatus, OSUpgradeProgress};
use osupgrade_boot::{Boot, BootChange, BootState, Slot};
use osupgrade_catalog::{StagedPart, StagedRelease};

pub(super) const FIRST_BOOT: &str = "00000000-0000-4000-8000-000000000001";
const FIRST_VERSION: &str = "v1.0.0";
const SECOND_BOOT: &str = "00000000-0000-4000-8000-000000000002";

pub(super) struct Machine {
    name: String,
    node: NodeView,
    variables: BootState,
    boot: Boot,
    booted: Instant,
    staged: Option<StagedRelease>,
    memory: Memory,
    os_node: Option<OSNodeStatus>,
}

/// What a machine needs of the world, to get any further.
pub(super) enum Need {
    Report(Box<OSUpgradeProgress>),
    /// A write of this status to its OSNode.
    Inventory(Box<OSNodeStatus>),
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
            os_node: None,
        }
    }

    /// Takes the agent's steps up to the next need, which the caller then meets.
    pub(super) fn advance(&mut self, object: &OSUpgradeProgress) -> Result<Need> {
        loop {
            let seen = self.snapshot(Some(object))?;
            let steps = decide(&seen, self.now());
            if let Some(status) = self.describe(&seen, &steps)? {
                return Ok(Need::Inventory(Box::new(status)));
            }
            match steps.into_iter().next() {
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

    /// The status that its agent gives the OSNode when it starts.
    pub(super) fn first_status(&mut self) -> Result<OSNodeStatus> {
        self.describe(&self.snapshot(None)?, &[])?.context("the agent has no status for its OSNode")
    }

    /// The status of its OSNode, if that has changed.
    fn describe(&mut self, seen: &Snapshot, steps: &[Step]) -> Result<Option<OSNodeStatus>> {
        let (last, now) = (self.os_node.as_ref(), self.now());
        if !os_node_is_due(seen, steps, last, now) {
            return Ok(None);
        }
        let idle_version =
            (self.boot.slot == Slot::B).then(|| FIRST_VERSION.parse()).transpose()?;
        let inspection = Inspection { bootloader: "grub", obstacles: Vec::new(), idle_version };
        let status = os_node_status(seen, steps, &inspection, None, last, now);
        Ok((last != Some(&status)).then(|| self.os_node.insert(status).clone()))
    }

    fn now(&self) -> Now {
        Now { uptime: self.booted.elapsed(), wall: jiff::Timestamp::now() }
    }

    /// Whether it runs the new slot, and has confirmed it.
    pub(super) fn is_upgraded(&self) -> bool {
        self.boot.slot == Slot::B && self.variables.open_trial(&self.boot).is_none()
    }

    fn finish_job(&mut self) {
        if let Some((Job { task: Task::Stage(target), .. }, _)) = &self.memory.running {
            let root =
                StagedPart { digest: target.checksum(), size: 1, source: Default::default() };
            self.staged = Some(StagedRelease::of_root(target.checksum(), root));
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

    fn snapshot(&self, object: Option<&OSUpgradeProgress>) -> Result<Snapshot> {
        let progress = object.map(|object| NodeProgress {
            object: object.clone(),
            target: Target::from_spec(&object.spec),
            parent_uid: object.owner_uid().map(str::to_owned),
        });
        let upgraded = object.filter(|_| self.boot.slot == Slot::B);
        let version = upgraded.map_or(FIRST_VERSION, |object| &object.spec.target_version);
        Ok(Snapshot {
            node_name: self.name.clone(),
            node: self.node.clone(),
            progresses: Some(progress.into_iter().collect()),
            host: HostView {
                boot_id: self.boot.id.clone(),
                version: Ok(version.parse()?),
                slots: Ok(SlotsView {
                    boot: self.boot.clone(),
                    state: self.variables.clone(),
                    staged: self.staged.clone(),
                    recorded: None,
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
