use jiff::Timestamp;
use osupgrade_api::{Hold, OSUpgradeProgress, OSUpgradeProgressSpec, Phase, condition, label};
use osupgrade_catalog::Version;
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::pod::Workload;
use super::reason::ReasonAndMessage;
use super::staging_position::StagingPosition;

/// A node's OSUpgradeProgress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeProgress {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    /// The UID of the OSUpgrade for which the controller made it.
    pub owner: Option<String>,
    /// Whether the controller made it and it has no owner, as after a restore from a backup.
    pub is_orphan: bool,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: OSUpgradeProgressSpec,
    /// `spec.targetVersion`, parsed.
    pub target: Option<Version>,
    pub state: ControllerState,
    pub rebooting: bool,
    /// What the node runs, and on which boot, as its agent last reported for any target.
    pub current_version: Option<Version>,
    pub boot_id: String,
    /// The status, if it is about the target, image and nonce that the spec has now.
    pub report: Option<AgentReport>,
    /// When it last showed progress, by the controller's clock: a node's own may be far off. It is
    /// not stored, so a new leader gives every node its whole `progressDeadline` again.
    pub progressed: Timestamp,
    /// The furthest that its agent had come by then.
    pub furthest: StagingPosition,
}

/// The parts of an OSUpgradeProgress's status that the planner uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AgentReport {
    pub phase: Phase,
    pub why: ReasonAndMessage,
    pub generation: i64,
    pub bytes_done: u64,
    pub bytes_total: Option<u64>,
    /// Whether the agent began a reboot.
    pub attempted: bool,
    /// Whether the preflight passed, at the current generation.
    pub checked: bool,
    /// The conditions `ReleaseAccepted` and `Upgradeable`, where they are false.
    pub release_refused: Option<ReasonAndMessage>,
    pub not_upgradeable: Option<ReasonAndMessage>,
}

/// What the controller remembers about an OSUpgradeProgress, in one of its annotations. Its JSON is
/// a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ControllerState {
    /// The OSUpgrade's generation when the target was set. A controller whose copy of the OSUpgrade
    /// is older leaves this object alone.
    pub generation: i64,
    /// The OSUpgrade's target at that time. `spec.targetVersion` may be a version on the way there.
    pub goal: Option<Version>,
    /// The OSUpgrade's last `retryNonce`. A node that needed no retry keeps an older one in its spec,
    /// since a new one there would make its agent start over.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub nonce: String,
    /// How the attempt before this one failed. The OSUpgrade is `Failing` until this one has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<ReasonAndMessage>,
    /// When the controller found that this attempt could not get its image. `stagingRetryInterval`
    /// counts from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download_failed: Option<Timestamp>,
    /// The same of the attempt before this one, if the controller began this one by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_download_failed: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Unlocked>,
    /// When the node was released after its reboot for an earlier hop, target or nonce. It is kept
    /// only for `delayBetweenNodes`, which must not end because the node has something new to install.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_release: Option<Timestamp>,
    /// Start of the soak for a node that already ran the target, as when it is retried after
    /// `SoakFailed`. It does not reboot, so there is no uncordon to count from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaks_from: Option<Timestamp>,
    /// Present from the start of the soak until the controller has seen it pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_baseline: Option<SoakBaseline>,
    /// What the node ran when its reboot was allowed. A rollback takes it back there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub came_from: Option<Origin>,
    /// Whether the spec asks for that way back, and not for the OSUpgrade's target.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_way_back: bool,
    /// What was Ready on the node when its reboot was allowed, until the node is released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_before_reboot: Option<Vec<ReadyPod>>,
}

/// What a node ran before a rollout moved it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub version: Version,
    /// The minor release of Kubernetes that its kubelet had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_minor: Option<u32>,
}

/// What must stay the same through a node's soak. It is stored, so that a restart or a spell of
/// NotReady is found even if it was too short to see, or came while no controller was leading.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SoakBaseline {
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub ready_since: Option<Timestamp>,
}

impl From<&Node> for SoakBaseline {
    fn from(node: &Node) -> Self {
        Self { boot_id: node.boot_id.clone(), ready_since: node.health_since }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadyPod {
    pub of: Workload,
    /// While a pod's status still has this id, that status is from before the reboot.
    #[serde(rename = "containerID")]
    pub container_id: String,
}

/// Records that a lock on the node has ended. It differs for each lock, so writing it always gives
/// the object a new `resourceVersion`, and an old leader's late permission to reboot fails with 409.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unlocked {
    #[serde(rename = "claim")]
    pub lock_id: String,
    pub at: Timestamp,
}

impl NodeProgress {
    /// Trims an object that was seen at `now`.
    pub fn observe(object: OSUpgradeProgress, now: Timestamp) -> Self {
        let report = AgentReport::of(&object);
        let rebooting = object.is_rebooting();
        // One that was written by hand may name an owner too, to be deleted with it.
        let owner = object.owner_uid().filter(|_| object.is_made_by_controller()).map(Into::into);
        let is_orphan = object.is_made_by_controller() && owner.is_none();
        let OSUpgradeProgress { metadata, spec, status } = object;
        let status = status.unwrap_or_default();
        let state = metadata.annotations.as_ref().and_then(|all| all.get(label::CONTROLLER_NOTES));
        let state = state.and_then(|text| serde_json::from_str(text).ok());
        let progress = Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            owner,
            is_orphan,
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            state: state.unwrap_or_else(|| ControllerState {
                goal: spec.target_version.parse().ok(),
                nonce: spec.retry_nonce.clone(),
                ..ControllerState::default()
            }),
            target: spec.target_version.parse().ok(),
            spec,
            rebooting,
            current_version: status.current_version.parse().ok(),
            boot_id: status.boot_id,
            report,
            progressed: now,
            furthest: StagingPosition::default(),
        };
        Self { furthest: StagingPosition::of(progress.report.as_ref()), ..progress }
    }

    /// Keeps the time of the last progress, unless the agent has got further than ever before in this
    /// generation. A download that trickles, or that starts over again and again, then times out.
    pub fn following(mut self, earlier: &Self) -> Self {
        let position = StagingPosition::of(self.report.as_ref());
        // After a withdrawal, the agent may have to stage again what its read-back found damaged.
        let is_new_work = (&self.uid, self.generation) != (&earlier.uid, earlier.generation)
            || self.state.released != earlier.state.released
            || earlier.awaits_its_turn() != self.awaits_its_turn();
        match if is_new_work { Some(position) } else { position.beyond(earlier.furthest) } {
            Some(furthest) => self.furthest = furthest,
            None => (self.progressed, self.furthest) = (earlier.progressed, earlier.furthest),
        }
        self
    }

    /// No deadline runs in such a wait, so none may count from before its end.
    fn awaits_its_turn(&self) -> bool {
        let is_checked = self.report.as_ref().is_some_and(|report| report.checked);
        self.phase() == Some(Phase::Staged)
            || (is_checked && self.spec.hold_at == Some(Hold::Download))
    }

    pub fn phase(&self) -> Option<Phase> {
        self.report.as_ref().map(|report| report.phase)
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == label::FINALIZER)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.phase().is_some_and(Phase::is_finished)
    }

    /// Whether the agent has begun, and perhaps ended, a reboot for the current target and nonce.
    pub(crate) fn has_attempted(&self) -> bool {
        self.rebooting || self.report.as_ref().is_some_and(|report| report.attempted)
    }

    /// When it was released after its reboot for the current target and nonce.
    fn release_after_reboot(&self) -> Option<Timestamp> {
        self.state.released.as_ref().filter(|_| self.has_attempted()).map(|released| released.at)
    }

    /// The same, or else for an earlier target or nonce.
    pub(crate) fn last_release_after_reboot(&self) -> Option<Timestamp> {
        self.release_after_reboot().or(self.state.earlier_release)
    }

    /// When its soak began: at the release after its reboot, unless it had none.
    pub(crate) fn soak_start(&self) -> Option<Timestamp> {
        self.release_after_reboot().or(self.state.soaks_from)
    }

    /// Whether it completed, and something else has moved the node to another version since.
    pub(crate) fn has_left_its_target(&self) -> bool {
        self.phase() == Some(Phase::Completed)
            && self.current_version.is_some()
            && self.current_version != self.target
    }

    /// Whether the node is rebooting, or nothing holds its agent back from starting to. An agent
    /// starts nothing for an orphan.
    pub(crate) fn may_reboot_now(&self) -> bool {
        self.rebooting || (self.spec.hold_at.is_none() && !self.is_finished() && !self.is_orphan)
    }

    /// How it has failed: as its agent reports, or else as the controller wrote into `spec.abort`.
    pub(crate) fn failure(&self) -> Option<ReasonAndMessage> {
        match (&self.report, &self.spec.abort) {
            (Some(report @ AgentReport { phase: Phase::Failed | Phase::Rejected, .. }), _) => {
                Some(report.why.clone())
            }
            (Some(AgentReport { phase: Phase::Completed, .. }), Some(abort))
                if !abort.overrides_completion() =>
            {
                None
            }
            (_, abort) => abort.as_ref().map(|a| ReasonAndMessage::new(&a.reason, &a.message)),
        }
    }
}

impl AgentReport {
    fn of(object: &OSUpgradeProgress) -> Option<Self> {
        let status = object.current_status()?;
        let condition = |type_, wanted| {
            let matches = condition::holds(&status.conditions, type_) == Some(wanted);
            condition::find(&status.conditions, type_).filter(|_| matches)
        };
        let refusal = |type_| {
            condition(type_, false).map(|c| ReasonAndMessage::from_agent(&c.reason, &c.message))
        };
        Some(Self {
            phase: status.phase,
            why: ReasonAndMessage::from_agent(&status.reason, &status.message),
            generation: status.observed_generation.unwrap_or_default(),
            bytes_done: status.bytes_done.unwrap_or_default(),
            bytes_total: status.bytes_total,
            attempted: status.attempt.is_some(),
            checked: condition(condition::UPGRADEABLE, true)
                .is_some_and(|c| c.observed_generation == object.metadata.generation),
            release_refused: refusal(condition::RELEASE_ACCEPTED),
            not_upgradeable: refusal(condition::UPGRADEABLE),
        })
    }
}
