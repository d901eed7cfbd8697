//! Power, the clock and the reboot line of a simulated machine.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::firmware::Slot;
use super::host::{Boot, Host};
use super::kubelet::Report;
use crate::daemon::Daemon;
use crate::process::Process;

const TICK: Duration = Duration::from_millis(250);

/// What a machine does when the reboot command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnReboot {
    Reboot,
    /// It goes down, and stays down until [`super::Machine::power_on`].
    StayOff,
    /// It keeps running until this is set to something else, and only then reboots.
    Defer,
    /// The command succeeds, and nothing comes of it.
    Ignore,
}

#[derive(Clone, Debug)]
pub(super) struct State {
    /// `None` while the machine is down.
    pub(super) boot: Option<Boot>,
    pub(super) booted_at: Instant,
    pub(super) skipped_time: Duration,
    pub(super) boots: usize,
    pub(super) tried: Vec<Slot>,
    pub(super) bricked: bool,
    pub(super) reboot_requests: usize,
    pub(super) reboot_pending: bool,
    pub(super) on_reboot: OnReboot,
    pub(super) downtime: Duration,
    pub(super) crashes_in_next_trial: bool,
    pub(super) starts_agent: bool,
    pub(super) node_ready: bool,
    pub(super) stays_ready: bool,
    pub(super) daemon_sets_ready: bool,
    pub(super) pod_stop_delay: Duration,
}

impl Default for State {
    fn default() -> Self {
        Self {
            boot: None,
            booted_at: Instant::now(),
            skipped_time: Duration::ZERO,
            boots: 0,
            tried: Vec::new(),
            bricked: false,
            reboot_requests: 0,
            reboot_pending: false,
            on_reboot: OnReboot::Reboot,
            downtime: Duration::from_millis(200),
            crashes_in_next_trial: false,
            starts_agent: true,
            node_ready: true,
            stays_ready: false,
            daemon_sets_ready: true,
            pod_stop_delay: Duration::ZERO,
        }
    }
}

impl State {
    /// What the kubelet would report, if one is running.
    pub(super) fn report(&self) -> Option<Report> {
        let Boot { id, system, .. } = self.boot.as_ref()?;
        Some(Report {
            ready: self.node_ready,
            boot_id: id.clone(),
            kubelet_version: system.kubelet_version.clone()?,
            os_image: format!("Test OS {}", system.version().unwrap_or("unknown")),
        })
    }
}

pub(super) struct Hardware {
    pub(super) host: Host,
    pub(super) agent: Arc<Daemon>,
    pub(super) state: watch::Sender<State>,
    guard_program: PathBuf,
    guard: Mutex<Option<Process>>,
}

impl Hardware {
    pub(super) fn new(
        host: Host,
        agent: Arc<Daemon>,
        guard_program: PathBuf,
        state: watch::Sender<State>,
    ) -> Self {
        Self { host, agent, state, guard_program, guard: Mutex::default() }
    }

    pub(super) async fn run(self: Arc<Self>, mut reboot_line: pipe::Receiver) {
        let mut changes = self.state.subscribe();
        loop {
            tokio::select! {
                Ok(_) = reboot_line.read_u8() => self.state.send_modify(|state| {
                    state.reboot_requests += 1;
                    state.reboot_pending = state.boot.is_some() && state.on_reboot != OnReboot::Ignore;
                }),
                _ = changes.changed() => {}
                () = tokio::time::sleep(TICK) => {}
            }
            self.update_uptime();
            let State { reboot_pending, on_reboot, downtime, .. } = *changes.borrow_and_update();
            if reboot_pending && matches!(on_reboot, OnReboot::Reboot | OnReboot::StayOff) {
                self.power_off();
                if on_reboot == OnReboot::Reboot {
                    tokio::time::sleep(downtime).await;
                    self.power_on();
                    if self.state.send_if_modified(|s| std::mem::take(&mut s.crashes_in_next_trial))
                    {
                        self.power_off();
                        self.power_on();
                    }
                }
            }
        }
    }

    pub(super) fn boot(&self) -> Option<Boot> {
        self.state.borrow().boot.clone()
    }

    pub(super) fn update_uptime(&self) {
        let state = self.state.borrow();
        if state.boot.is_some() {
            self.host.set_uptime(state.booted_at.elapsed() + state.skipped_time);
        }
    }

    pub(super) fn power_off(&self) {
        self.agent.kill();
        self.guard.lock().expect("no panic under the lock").take();
        self.state.send_modify(|state| (state.boot, state.reboot_pending) = (None, false));
    }

    pub(super) fn power_on(&self) {
        if self.boot().is_some() {
            return;
        }
        self.state.send_modify(|state| {
            state.boot = self.host.boot(&mut state.tried);
            state.bricked = state.boot.is_none();
            state.boots += usize::from(!state.bricked);
            (state.booted_at, state.skipped_time) = (Instant::now(), Duration::ZERO);
        });
        let Some(Boot { system, .. }) = self.boot() else { return };
        if system.has_guard {
            let mut command = self.agent.command_for(&self.guard_program);
            command.args(["guard", "--config"]).arg(self.host.config());
            let guard = Process::spawn(command, &self.host.directory.join("guard.log"));
            *self.guard.lock().expect("no panic under the lock") =
                Some(guard.expect("the guard starts"));
        }
        if system.has_agent && system.kubelet_version.is_some() && self.state.borrow().starts_agent
        {
            self.agent.start();
        }
    }
}
