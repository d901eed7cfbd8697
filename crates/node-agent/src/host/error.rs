//! Whether an action that failed is worth another try.

use std::time::Duration;

use crate::failure::Failure;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ActionError {
    /// The same action may work later, as when a server is down or the lock is taken.
    #[error(transparent)]
    Transient(Failure),
    /// Transient, and the server has said how long to stay away, by `Retry-After`.
    #[error("{0}")]
    Throttled(Failure, Duration),
    #[error(transparent)]
    Permanent(#[from] Failure),
}

impl From<ActionError> for Failure {
    fn from(error: ActionError) -> Self {
        let (ActionError::Transient(failure)
        | ActionError::Throttled(failure, _)
        | ActionError::Permanent(failure)) = error;
        failure
    }
}

impl From<osupgrade_boot::Error> for ActionError {
    fn from(error: osupgrade_boot::Error) -> Self {
        Self::Permanent(error.into())
    }
}

impl From<osupgrade_image::Error> for ActionError {
    fn from(error: osupgrade_image::Error) -> Self {
        let failure = Failure::new(error.reason().into(), &error);
        match (error.is_transient(), error.retry_after()) {
            (true, Some(wait)) => Self::Throttled(failure, wait),
            (true, None) => Self::Transient(failure),
            (false, _) => Self::Permanent(failure),
        }
    }
}
