//! Whether an action that failed is worth another try.

use crate::failure::Failure;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ActionError {
    /// The same action may work later, as when a server is down or the lock is taken.
    #[error(transparent)]
    Transient(Failure),
    #[error(transparent)]
    Permanent(#[from] Failure),
}

impl From<ActionError> for Failure {
    fn from(error: ActionError) -> Self {
        let (ActionError::Transient(failure) | ActionError::Permanent(failure)) = error;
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
        let kind = if error.is_transient() { Self::Transient } else { Self::Permanent };
        kind(Failure::new(error.reason().into(), error))
    }
}
