//! What each state of a trial leads to.

use osupgrade_api::Phase;

use crate::{
    decide::{status::StatusUpdate, step::Step},
    failure::Reason,
};

/// The start of the message while the reason is `RollingBack`. The cause follows it.
pub(super) const GOING_BACK: &str = "going back: ";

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
