use osupgrade_service::CallError;

/// A call that failed, with what it was for.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {what}: {cause}")]
    Call { what: String, cause: CallError },
    #[error(
        "the lock {key} in the ConfigMap {name} cannot be read: {cause}; delete the ConfigMap, and \
         it is rebuilt from the nodes"
    )]
    UndecodableLock { name: &'static str, key: String, cause: serde_json::Error },
    #[error("cannot set up HTTP: {0}")]
    Http(String),
}

impl Error {
    /// For `map_err`, with the words that follow "cannot".
    pub fn cannot(what: impl Into<String>) -> impl FnOnce(CallError) -> Self {
        move |cause| Self::Call { what: what.into(), cause }
    }

    /// Whether the object was no longer as the plan saw it. That calls for a new plan, and no alarm.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Call { cause, .. } if cause.is_conflict() || cause.is_not_found())
    }
}
