//! Work that takes long, and so runs in the background, one job at a time.

use std::time::Duration;

use osupgrade_api::{OSUpgradeProgress, Phase};
use osupgrade_catalog::Version;

use super::{host_view::VerifiedImage, target::Target};
use crate::failure::Failure;

/// A task, and who it is for. The same task for another nonce is another job, with its own result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    /// The UID of the OSUpgradeProgress.
    pub uid: String,
    pub nonce: String,
    pub version: Version,
    pub task: Task,
    /// For `Verify`: tells one read-back of an image from an earlier one, whose result is too old.
    pub(super) occasion: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// The preflight: is the host fit, is the image trusted and there, and will it fit the slot?
    /// It writes nothing.
    Probe(Target),
    /// Download the image into the idle slot, read it back, and record it as staged.
    Stage(Target),
    /// Check that the idle slot still holds this image, and record it as staged.
    Verify(VerifiedImage),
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
    /// Bytes.
    pub done: u64,
    pub total: Option<u64>,
    /// Whether the job is searching the slots for blocks to reuse, and counts the bytes of that.
    pub reusing: bool,
    /// The error after which the download is retrying, if it is.
    pub retrying: Option<String>,
}

impl Job {
    pub(super) fn new(object: &OSUpgradeProgress, version: &Version, task: Task) -> Self {
        let uid = object.metadata.uid.clone().unwrap_or_default();
        Self {
            uid,
            nonce: object.spec.retry_nonce.clone(),
            version: version.clone(),
            task,
            occasion: None,
        }
    }

    pub(super) fn is_for(&self, object: &OSUpgradeProgress) -> bool {
        object.metadata.uid.as_ref() == Some(&self.uid) && object.spec.retry_nonce == self.nonce
    }
}
