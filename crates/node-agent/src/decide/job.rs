//! Work that takes long, and so runs in the background, one job at a time.

use std::time::Duration;

use osupgrade_api::{OSUpgradeProgress, Phase};
use osupgrade_catalog::{PartName, StagedRelease, Version};

use super::target::Target;
use crate::failure::Failure;

/// A task, and who it is for. The same task for another nonce is another job, with its own result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    /// The UID of the OSUpgradeProgress.
    pub uid: String,
    pub nonce: String,
    pub version: Version,
    pub task: Task,
    /// Tells one check of the slot from an earlier one, whose result is too old.
    pub(super) read_back_request: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// The preflight: is the host fit, is the image trusted and there, and will it fit the slot?
    /// It writes nothing.
    Probe(Target),
    /// Download the image into the idle slot, read it back, and record it as staged.
    Stage(Target),
    /// Check that the idle slot still holds this image, and record it as staged.
    Verify(StagedRelease),
    /// The preflight of a slot switch: is the host fit, and does the idle slot's os-release give
    /// this version? It writes nothing.
    CheckSwitch(Version),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JobResult {
    Done,
    Failed(Failure),
    /// It failed, and is to be tried again at this uptime.
    Retry(Failure, Duration),
}

/// How far a running job is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Activity {
    /// `Downloading`, `Writing` or `Verifying`; `Pending` until the job has reported anything.
    pub phase: Phase,
    /// Which part the bytes are of, if the release has several.
    pub part: Option<PartName>,
    /// Bytes.
    pub done: u64,
    pub total: Option<u64>,
    /// Whether the job is searching the slots for blocks to reuse, and counts the bytes of that.
    pub reusing: bool,
    /// The error after which the download is retrying, if it is.
    pub retrying: Option<String>,
    /// Bytes a second since the report before this one.
    pub rate: Option<u64>,
}

impl Activity {
    /// With the rate, if the `earlier` report, made so long `ago`, counted the same bytes.
    pub(crate) fn measured_against(self, earlier: &Self, ago: Duration) -> Self {
        let is_same_step = (self.phase, &self.part, self.reusing)
            == (earlier.phase, &earlier.part, earlier.reusing);
        let more = self.done.checked_sub(earlier.done).filter(|_| is_same_step && !ago.is_zero());
        Self { rate: more.map(|more| (more as f64 / ago.as_secs_f64()).round() as u64), ..self }
    }

    /// The rate and the time left, as in `300 KiB/s, about 2h left`.
    pub(super) fn pace(&self) -> Option<String> {
        let rate = self.rate?;
        let speed = match rate {
            ..10_000 => format!("{rate} B/s"),
            10_000..10_000_000 => format!("{} KiB/s", rate >> 10),
            _ => format!("{} MiB/s", rate >> 20),
        };
        let left = self.total.and_then(|total| total.saturating_sub(self.done).checked_div(rate));
        Some(match left {
            None => speed,
            Some(seconds @ ..120) => format!("{speed}, about {seconds}s left"),
            Some(seconds @ 120..7200) => format!("{speed}, about {}m left", seconds / 60),
            Some(seconds @ 7200..172_800) => format!("{speed}, about {}h left", seconds / 3600),
            Some(seconds) => format!("{speed}, about {} days left", seconds / 86_400),
        })
    }
}

impl Job {
    pub(super) fn new(object: &OSUpgradeProgress, version: &Version, task: Task) -> Self {
        let uid = object.metadata.uid.clone().unwrap_or_default();
        Self {
            uid,
            nonce: object.spec.retry_nonce.clone(),
            version: version.clone(),
            task,
            read_back_request: None,
        }
    }

    pub(super) fn is_for(&self, object: &OSUpgradeProgress) -> bool {
        object.metadata.uid.as_ref() == Some(&self.uid) && object.spec.retry_nonce == self.nonce
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_gives_the_rate_and_the_time_left() {
        let at = |done| Activity {
            phase: Phase::Writing,
            done,
            total: Some(1 << 30),
            ..Activity::default()
        };
        for (done, pace) in [
            (1006, Some("2 B/s, about 6213 days left")),
            (1000 + (900 << 10), Some("300 KiB/s, about 58m left")),
            (1000 + (300 << 20), Some("100 MiB/s, about 7s left")),
            (1000, Some("0 B/s")),
            (0, None),
        ] {
            let activity = at(done).measured_against(&at(1000), Duration::from_secs(3));
            assert_eq!(activity.pace().as_deref(), pace);
        }
    }
}
