//! What `doctor` and the preflight have to say about a host.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Something about a host that can destroy data or strand the node. It stops an upgrade unless
/// `acceptHazards` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub enum Hazard {
    /// The idle slot holds something that is plainly not a system.
    ForeignData,
    /// A kernel that panics would not reset the machine.
    HangsOnPanic,
    /// A power cut could destroy U-Boot's only copy of its environment.
    SingleEnvironmentCopy,
    /// Nothing would leave a system that boots but never starts the agent.
    NoGuard,
    /// Another updater would keep a new system before it has been checked.
    OtherUpdater,
    /// The boot script did not spend the try of this node's last trial.
    NoFallback,
}

impl Hazard {
    const ALL: [Self; 6] = [
        Self::ForeignData,
        Self::HangsOnPanic,
        Self::SingleEnvironmentCopy,
        Self::NoGuard,
        Self::OtherUpdater,
        Self::NoFallback,
    ];

    /// Its name in `acceptHazards`, which is also the reason to give in a status.
    pub fn name(self) -> &'static str {
        match self {
            Self::ForeignData => "ForeignData",
            Self::HangsOnPanic => "HangsOnPanic",
            Self::SingleEnvironmentCopy => "SingleEnvironmentCopy",
            Self::NoGuard => "NoGuard",
            Self::OtherUpdater => "OtherUpdater",
            Self::NoFallback => "NoFallback",
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Hazard {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let named = Self::ALL.into_iter().find(|h| h.name().eq_ignore_ascii_case(name.trim()));
        named.ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            format!("acceptHazards has {name:?}, which is none of {known}")
        })
    }
}

impl TryFrom<String> for Hazard {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A check that passed.
    Ok,
    /// Worth knowing, but it does not stop an upgrade.
    Warning,
    /// An upgrade must not start, unless this hazard is accepted.
    Hazard(Hazard),
    /// An upgrade must not start. This holds the reason to give in a status.
    Error(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// What was found, and what to do about it.
    pub message: String,
}

impl Finding {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, message: message.into() }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into() }
    }

    pub(crate) fn hazard(hazard: Hazard, message: impl Into<String>) -> Self {
        Self { severity: Severity::Hazard(hazard), message: message.into() }
    }

    /// The hazard `NoFallback`, for a host whose [`BootState`](crate::BootState) says so.
    pub fn no_fallback() -> Self {
        Self::hazard(
            Hazard::NoFallback,
            "the boot script did not spend the try of this node's last trial, so a kernel that \
             panics would never fall back: make it save the try before it starts the kernel, then \
             run `osupgrade-agent confirm --fallback-fixed` on the node",
        )
    }

    /// Turns a hazard into a warning if it is one of `accepted`, and otherwise says how to accept it.
    pub fn given(self, accepted: &[Hazard]) -> Self {
        let Self { severity: Severity::Hazard(hazard), message } = &self else { return self };
        if accepted.contains(hazard) {
            return Self::warning(format!("{hazard} is accepted: {message}"));
        }
        Self::hazard(*hazard, format!("{message}; or add {hazard} to acceptHazards"))
    }

    /// The reason to give in a status, if this finding stops an upgrade.
    pub fn reason(&self) -> Option<&str> {
        match &self.severity {
            Severity::Ok | Severity::Warning => None,
            Severity::Hazard(hazard) => Some(hazard.name()),
            Severity::Error(reason) => Some(reason),
        }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        Self { severity: Severity::Error(error.reason().into()), message: error.to_string() }
    }
}
