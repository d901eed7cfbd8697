//! What each state of a trial leads to.

use osupgrade_api::{OSUpgradeProgressStatus, Phase};

use crate::{
    decide::{progress::reason_in, status::StatusUpdate, step::Step},
    failure::Reason,
};

/// The start of the message while the reason is `RollingBack`. The cause follows it.
const GOING_BACK: &str = "going back: ";

/// What to report, and what to do on the host. The default is to wait.
#[derive(Default)]
pub(in crate::decide) struct Decision {
    pub(in crate::decide) status: Option<StatusUpdate>,
    pub(in crate::decide) step: Option<Step>,
}

impl Decision {
    pub(super) fn report(status: StatusUpdate) -> Self {
        Self { status: Some(status), step: None }
    }

    pub(super) fn act(step: Step) -> Self {
        Self { status: None, step: Some(step) }
    }

    pub(super) fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self::report(StatusUpdate::new(Phase::Failed, reason, message))
    }

    pub(super) fn rolling_back(cause: &str, step: Option<Step>) -> Self {
        let message = format!("{GOING_BACK}{cause}");
        Self {
            status: Some(StatusUpdate::new(Phase::Rebooting, Reason::RollingBack, message)),
            step,
        }
    }
}

/// The cause that [`Decision::rolling_back`] was given, if it made this status. The agent on the new
/// slot can leave that nowhere but in the message. The reason alone decides whether there is one.
pub(super) fn cause_of_rolling_back(status: &OSUpgradeProgressStatus) -> Option<&str> {
    (reason_in(status) == Reason::RollingBack)
        .then(|| status.message.trim_start_matches(GOING_BACK))
}
