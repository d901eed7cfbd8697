//! Why an upgrade waits or has failed, as a status gives it.

use std::fmt;

use osupgrade_boot::Hazard;
use serde::{Deserialize, Serialize, de::value::StrDeserializer};

/// The `reason` of a status. `docs/guides/troubleshooting.md` explains each.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    // Work in progress, and waits.
    Checking,
    Held,
    Orphaned,
    Queued,
    TrialInProgress,
    #[serde(rename = "URLUnavailable")]
    UrlUnavailable,
    Downloading,
    Writing,
    ReusingBlocks,
    Verifying,
    Rebooting,
    NodeNotReady,
    HealthCheckFailed,
    RollingBack,

    // Success.
    Upgraded,
    AlreadyAtVersion,

    // Refusals and failures.
    ParentNotFound,
    ImageNotFound,
    FeatureUnsupported,
    DowngradeNotAllowed,
    NoWayBack,
    VersionTooOld,
    VersionUnknown,
    ConfigInvalid,
    SlotUnknown,
    SlotBusy,
    LayoutMismatch,
    SignatureInvalid,
    DownloadFailed,
    VerificationFailed,
    RebootFailed,
    RolledBack,
    RollbackFailed,
    Reverted,
    #[serde(untagged)]
    Hazard(Hazard),
    /// A reason that no decision depends on. The agent passes it on from the controller's `abort`,
    /// or from an error of another crate.
    #[serde(untagged)]
    Other(String),
}

impl From<&str> for Reason {
    fn from(name: &str) -> Self {
        Self::deserialize(StrDeserializer::<serde::de::value::Error>::new(name))
            .unwrap_or_else(|_| Self::Other(name.to_owned()))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why something cannot be done.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

impl Failure {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }
}

impl From<osupgrade_boot::Error> for Failure {
    fn from(error: osupgrade_boot::Error) -> Self {
        Self::new(error.reason().into(), error)
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_api::reason;

    use super::*;

    #[test]
    fn reasons_are_spelled_as_the_controller_expects() {
        for (name, parsed) in [
            (reason::ALREADY_AT_VERSION, Reason::AlreadyAtVersion),
            (reason::DOWNGRADE_NOT_ALLOWED, Reason::DowngradeNotAllowed),
            (reason::DOWNLOAD_FAILED, Reason::DownloadFailed),
            (reason::NO_WAY_BACK, Reason::NoWayBack),
            (reason::ROLLED_BACK, Reason::RolledBack),
            (reason::SIGNATURE_INVALID, Reason::SignatureInvalid),
            (reason::DRAIN_TIMEOUT, Reason::Other("DrainTimeout".into())),
            (reason::NO_FALLBACK, Reason::Hazard(Hazard::NoFallback)),
            ("URLUnavailable", Reason::UrlUnavailable),
            ("NoGuard", Reason::Hazard(Hazard::NoGuard)),
        ] {
            assert_eq!((Reason::from(name), parsed.to_string()), (parsed, name.to_owned()));
        }
    }
}
