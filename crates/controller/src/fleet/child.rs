use jiff::Timestamp;
use osupgrade_api::{OSUpgradeProgress, OSUpgradeProgressSpec, Phase, condition};
use osupgrade_catalog::Version;
use serde::{Deserialize, Serialize};

use super::FINALIZER;

/// An OSUpgradeProgress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Child {
    pub name: String,
    pub uid: String,
    pub revision: String,
    pub generation: i64,
    /// The UID of the OSUpgrade that made it.
    pub owner: Option<String>,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: OSUpgradeProgressSpec,
    /// `spec.targetVersion`
    pub target: Option<Version>,
    pub notes: Notes,
    pub rebooting: bool,
    /// What the node runs, and on which boot, by its agent's last word on any target.
    pub current_version: Option<Version>,
    pub boot_id: String,
    /// The status, if it is about the spec's target, image and nonce.
    pub report: Option<Report>,
    /// When it last showed progress, by the controller's clock: a node's own may be far off.
    pub progressed: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Report {
    pub phase: Phase,
    pub verdict: Verdict,
    pub generation: i64,
    pub bytes_done: u64,
    /// Whether the agent began a reboot.
    pub attempted: bool,
    /// Whether the preflight passed, at the current generation.
    pub checked: bool,
    /// `ReleaseAccepted` and `Upgradeable`, where they are false.
    pub release_refused: Option<Verdict>,
    pub not_upgradeable: Option<Verdict>,
}

/// A reason and its message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Verdict {
    pub reason: String,
    pub message: String,
}

impl Verdict {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    /// An agent's words, made fit for the parent's status, an Event and a metric's label.
    fn heard(reason: &str, message: &str) -> Self {
        let is_word =
            (1..=128).contains(&reason.len()) && reason.bytes().all(|b| b.is_ascii_alphanumeric());
        let reason = if is_word { reason } else { osupgrade_api::reason::STATUS_UNKNOWN };
        Self::new(reason, message[..message.floor_char_boundary(1024)].replace('\n', " "))
    }
}

/// What the controller remembers about a child, kept as JSON in one of its annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notes {
    /// The parent's generation when the target was set. A controller whose copy of the parent is
    /// older leaves the child alone.
    pub generation: i64,
    /// The parent's target then. The child's own may be a hop on the way.
    pub goal: Option<Version>,
    /// The parent's last `retryNonce`. A child that needed no retry keeps an older one in its spec.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub nonce: String,
    /// How the attempt before this one failed. The parent is `Failing` until this one has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Release>,
    /// When a soak began that no release marks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaks_from: Option<Timestamp>,
}

/// The end of a claim. Writing it always changes the child, so a late lift of the hold conflicts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub claim: String,
    pub at: Timestamp,
}

impl Notes {
    pub const ANNOTATION: &str = "osupgrade.dev/controller-notes";
}

impl Child {
    /// Trims an object that was seen at `now`.
    pub fn observe(object: OSUpgradeProgress, now: Timestamp) -> Self {
        let report = Report::of(&object);
        let rebooting = object.is_rebooting();
        let OSUpgradeProgress { metadata, spec, status } = object;
        let status = status.unwrap_or_default();
        let mut owners = metadata.owner_references.into_iter().flatten();
        let notes = metadata.annotations.as_ref().and_then(|all| all.get(Notes::ANNOTATION));
        let notes: Option<Notes> = notes.and_then(|text| serde_json::from_str(text).ok());
        let finalizers = metadata.finalizers.unwrap_or_default();
        // A child written by hand may name an owner too, to be deleted with it.
        let is_ours = notes.is_some() || finalizers.iter().any(|name| name == FINALIZER);
        let owner = owners.find(|owner| is_ours && owner.controller == Some(true));
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            revision: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            owner: owner.map(|owner| owner.uid),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers,
            notes: notes.unwrap_or_else(|| Notes {
                goal: spec.target_version.parse().ok(),
                nonce: spec.retry_nonce.clone(),
                ..Notes::default()
            }),
            target: spec.target_version.parse().ok(),
            spec,
            rebooting,
            current_version: status.current_version.parse().ok(),
            boot_id: status.boot_id,
            report,
            progressed: now,
        }
    }

    /// Keeps the time of the last progress, if there was none since `earlier`.
    pub fn following(mut self, earlier: &Self) -> Self {
        let position = |child: &Self| {
            let report = child.report.as_ref().map(|r| (r.phase, r.generation, r.bytes_done));
            (child.generation, report)
        };
        if self.uid == earlier.uid && position(&self) == position(earlier) {
            self.progressed = earlier.progressed;
        }
        self
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.report.as_ref().map(|report| report.phase)
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_some_and(Phase::is_finished)
    }

    /// Whether the agent has begun, and perhaps ended, a reboot for the current target and nonce.
    pub fn has_attempted(&self) -> bool {
        self.rebooting || self.report.as_ref().is_some_and(|report| report.attempted)
    }

    /// Whether the node is rebooting, or may start to at any moment.
    pub fn is_loose(&self) -> bool {
        self.rebooting || (self.spec.hold_at.is_none() && !self.is_finished())
    }
}

impl Report {
    fn of(object: &OSUpgradeProgress) -> Option<Self> {
        let status = object.current_status()?;
        let refusal = |type_| {
            let found = condition::find(&status.conditions, type_).filter(|c| c.status == "False");
            found.map(|condition| Verdict::heard(&condition.reason, &condition.message))
        };
        let checked =
            condition::find(&status.conditions, condition::UPGRADEABLE).is_some_and(|c| {
                c.status == "True" && c.observed_generation == object.metadata.generation
            });
        Some(Self {
            phase: status.phase,
            verdict: Verdict::heard(&status.reason, &status.message),
            generation: status.observed_generation.unwrap_or_default(),
            bytes_done: status.bytes_done.unwrap_or_default(),
            attempted: status.attempt.is_some(),
            checked,
            release_refused: refusal(condition::RELEASE_ACCEPTED),
            not_upgradeable: refusal(condition::UPGRADEABLE),
        })
    }
}
