use std::{fmt::Debug, time::Duration};

use kube::{Api, Client, Config, Resource, api::ListParams, core::Status};
use serde::de::DeserializeOwned;

use crate::{Backoff, Error, Flags};

/// The server ends each watch after this long, which bounds the time that a connection can be dead
/// unnoticed. A machine that loses power closes no socket.
pub(crate) const WATCH_SECONDS: u32 = 40;

const CALL_DEADLINE: Duration = Duration::from_secs(15);

/// Makes a client from the kubeconfig or the pod's service account, and sends no request.
/// `Client::default_namespace` is the namespace that osupgrade is installed in.
pub async fn connect(flags: &Flags) -> Result<Client, Error> {
    let mut config = Config::infer().await.map_err(|error| Error::NoCluster(error.to_string()))?;
    if let Some(namespace) = &flags.namespace {
        config.default_namespace.clone_from(namespace);
    }
    // kube would repeat a refused eviction or a stale write for minutes. Our callers read the
    // current state and decide again instead.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    // The server ends each watch before this, so a connection that is silent for longer is dead.
    config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 20));
    config.reset_reader_on_write = true;
    Client::try_from(config).map_err(|error| Error::NoCluster(describe(&error)))
}

/// A call to the API server that failed. Unless the server refused it, it may have taken effect.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the API server did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("{}", describe(.0))]
    Failed(Box<kube::Error>),
}

impl CallError {
    /// The server's refusal, if it answered.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Failed(error) => match error.as_ref() {
                kube::Error::Api(status) => Some(status),
                _ => None,
            },
            Self::TimedOut(_) => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// True for a stale `resourceVersion`, and for creating what exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

/// Gives a call the usual time to end.
pub async fn deadline<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    deadline_of(CALL_DEADLINE, call).await
}

/// Gives a call `limit` to end.
pub async fn deadline_of<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    Ok(tokio::time::timeout(limit, call).await.map_err(|_| CallError::TimedOut(limit))??)
}

/// Checks that the cluster serves `K`, with no right but to list it. Waits out an API server that
/// is away or refuses us, for as long as that takes.
pub async fn require_crd<K>(client: &Client) -> Result<(), Error>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    // A CRD that was applied a moment ago, or a server that is starting, also answers 404.
    let mut patience = 4;
    let name = format!("{}.{}", K::plural(&()), K::group(&()));
    let api = Api::<K>::all(client.clone());
    let mut backoff = Backoff::default();
    let mut logged = String::new();
    loop {
        match deadline(api.list_metadata(&ListParams::default().limit(1))).await {
            Ok(_) => return Ok(()),
            Err(error) if error.is_not_found() && patience == 0 => {
                return Err(Error::MissingCrd(name));
            }
            Err(error) if error.is_not_found() => patience -= 1,
            Err(error) if error.to_string() == logged => {}
            Err(error) => {
                logged = error.to_string();
                tracing::warn!(%error, "cannot list {name}; waiting for the API server");
            }
        }
        backoff.wait().await;
    }
}

/// One line for a person: kube's own text repeats the whole `Status`, and omits the root cause.
pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message.trim(), status.code),
        kube::Error::Service(_) | kube::Error::HyperError(_) | kube::Error::ReadEvents(_) => {
            let mut root: &dyn std::error::Error = error;
            while let Some(cause) = root.source() {
                root = cause;
            }
            format!("cannot reach the API server: {root}")
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_that_never_ends_times_out() {
        let call = std::future::pending::<kube::Result<()>>();
        let error = deadline_of(Duration::from_millis(1), call).await.unwrap_err();
        assert_eq!(error.to_string(), "the API server did not answer within 1ms");
    }

    #[test]
    fn a_refusal_reads_as_the_servers_own_message() {
        let status = Status::failure("the object has been modified", "Conflict").with_code(409);
        let error = CallError::from(kube::Error::Api(status.boxed()));
        assert!(error.is_conflict());
        assert_eq!(error.to_string(), "the object has been modified (HTTP 409)");
    }
}
