//! The machines and their agents. An agent goes at once as far as its `holdAt` allows.

use std::net::SocketAddr;

use osupgrade_api::{Hold, Phase, reason};
use osupgrade_catalog::Version;
use osupgrade_planner::snapshot::{
    AgentReport, Inventory, LastMove, NodeProgress, ReasonAndMessage,
};

use super::Cluster;

pub(crate) struct Machine {
    pub(crate) version: Version,
    /// The version in its idle slot, while that is good to boot.
    pub(crate) bootable: Option<Version>,
    pub(crate) last_move: Option<LastMove>,
    /// The versions that it began to download, in order.
    pub(crate) downloads: Vec<String>,
    pub(crate) peer_address: Option<SocketAddr>,
    pub(crate) boots: u32,
    pub(crate) agent_is_down: bool,
    pub(crate) download_hangs: bool,
    /// The reason with which its preflight fails, if it needs an image.
    pub(crate) preflight_fails: Option<&'static str>,
    /// Whether reading its slot back takes until the test says otherwise.
    pub(crate) read_back_hangs: bool,
}

impl Machine {
    pub(super) fn running(version: &str) -> Self {
        let version = version.parse().unwrap();
        Self {
            version,
            bootable: None,
            last_move: None,
            downloads: Vec::new(),
            peer_address: None,
            boots: 1,
            agent_is_down: false,
            download_hangs: false,
            preflight_fails: None,
            read_back_hangs: false,
        }
    }

    pub(super) fn boot_id(&self) -> String {
        format!("boot-{}", self.boots)
    }

    fn can_switch(&self, progress: &NodeProgress) -> bool {
        progress.spec.switch_slot && self.bootable == progress.target
    }

    fn next_phase(&self, progress: &NodeProgress) -> (Phase, ReasonAndMessage) {
        let (spec, target) = (&progress.spec, progress.target.as_ref().unwrap());
        let because = |reason: &str| ReasonAndMessage::new(reason, "");
        match (&spec.abort, spec.hold_at) {
            (Some(abort), _) => {
                (Phase::Failed, ReasonAndMessage::new(&abort.reason, &abort.message))
            }
            _ if self.version == *target => (Phase::Completed, because(reason::ALREADY_AT_VERSION)),
            _ if self.version > *target && !spec.allow_downgrade => {
                (Phase::Rejected, because(reason::DOWNGRADE_NOT_ALLOWED))
            }
            _ if spec.image.is_none() && !self.can_switch(progress) => (
                Phase::Rejected,
                ReasonAndMessage::new(reason::NO_WAY_BACK, "its idle slot is not good"),
            ),
            _ if self.preflight_fails.is_some() && !self.can_switch(progress) => {
                (Phase::Failed, ReasonAndMessage::new(self.preflight_fails.unwrap(), "it failed"))
            }
            (_, Some(Hold::Download)) => (Phase::Pending, because("Held")),
            (_, Some(_)) if self.download_hangs => (Phase::Writing, because("Writing")),
            (_, Some(_)) if self.read_back_hangs && !spec.verify_nonce.is_empty() => {
                (Phase::Verifying, because("Verifying"))
            }
            (_, Some(_)) => (Phase::Staged, because("Held")),
            (_, None) => (Phase::Rebooting, because("Rebooting")),
        }
    }
}

impl Cluster {
    /// Returns whether any agent reported.
    pub(super) fn let_agents_act(&mut self) -> bool {
        let mut reported = false;
        for progress in self.snapshot.progresses.values_mut() {
            let name = &progress.spec.node_name;
            let Some(machine) = self.machines.get_mut(name).filter(|m| !m.agent_is_down) else {
                continue;
            };
            if progress.is_orphan
                || progress.rebooting
                || progress.phase().is_some_and(Phase::is_finished)
            {
                continue;
            }
            let (phase, why) = machine.next_phase(progress);
            let was_held = progress.phase().is_none_or(|earlier| earlier == Phase::Pending);
            if was_held
                && matches!(phase, Phase::Writing | Phase::Staged)
                && !machine.can_switch(progress)
            {
                machine.bootable = None;
                machine.downloads.push(progress.spec.target_version.clone());
            }
            let earlier = progress.clone();
            let (generation, attempted) = (progress.generation, phase == Phase::Rebooting);
            let report = earlier.report.clone().unwrap_or_default();
            progress.report =
                Some(AgentReport { phase, why, generation, attempted, checked: true, ..report });
            (progress.rebooting, progress.current_version) =
                (attempted, Some(machine.version.clone()));
            progress.boot_id = machine.boot_id();
            if attempted {
                assert!(
                    self.snapshot.nodes[name].managed.unschedulable,
                    "{name} reboots in service"
                );
                self.reboots.push(name.clone());
            }
            reported |= *progress != earlier;
            *progress =
                NodeProgress { progressed: self.now, ..progress.clone() }.following(&earlier);
        }
        reported
    }

    /// Each agent that is up writes its OSNode.
    pub(super) fn report_inventories(&mut self) {
        for node in self.snapshot.nodes.values() {
            let Some(machine) = self.machines.get(&node.name).filter(|m| !m.agent_is_down) else {
                continue;
            };
            let inventory = Inventory {
                node_uid: node.uid.clone(),
                version: Some(machine.version.clone()),
                bootable: machine.bootable.clone(),
                last_move: machine.last_move.clone(),
                peer_address: machine.peer_address,
                ..Inventory::default()
            };
            self.snapshot.inventories.insert(node.name.clone(), inventory);
        }
    }

    /// Boots each rebooting machine into its target. Its agent reports that, but its kubelet not yet.
    pub(crate) fn boot_machines(&mut self) {
        for progress in self.snapshot.progresses.values_mut().filter(|p| p.rebooting) {
            let machine = self.machines.get_mut(&progress.spec.node_name).unwrap();
            let (from, upgrade) = (machine.version.clone(), progress.spec.source_ref.name.clone());
            (machine.bootable, machine.last_move) =
                (Some(from.clone()), Some(LastMove { from, upgrade }));
            (machine.version, machine.boots) =
                (progress.target.clone().unwrap(), machine.boots + 1);
            (progress.rebooting, progress.boot_id) = (false, machine.boot_id());
            progress.current_version = Some(machine.version.clone());
            let report = progress.report.as_mut().unwrap();
            (report.phase, report.why) = (Phase::Completed, ReasonAndMessage::new("Upgraded", ""));
        }
    }

    /// Each kubelet puts its machine's boot id into its Node.
    pub(crate) fn report_nodes(&mut self) {
        for node in self.snapshot.nodes.values_mut() {
            node.boot_id = self.machines[&node.name].boot_id();
        }
    }
}
