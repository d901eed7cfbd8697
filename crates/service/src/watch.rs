use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    core::DeserializeGuard,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use crate::{
    Backoff,
    client::{WATCH_SECONDS, describe},
};

/// Errors this far apart belong to separate outages.
const CALM: Duration = Duration::from_secs(30);

/// A watch that never ends: errors are logged once for each outage, and retried with backoff.
///
/// An object that cannot be decoded comes as an `Err` with its metadata, and holds up no other.
/// `Event::Init` may repeat during an outage, so keep the old cache until `Event::InitDone`.
pub fn watch<K>(
    api: Api<DeserializeGuard<K>>,
    config: watcher::Config,
) -> BoxStream<'static, Event<DeserializeGuard<K>>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = watcher::watcher(api, config.timeout(WATCH_SECONDS)).boxed();
    let start = (events, Backoff::default(), None::<Instant>);
    futures::stream::unfold(start, |(mut events, mut backoff, mut last_error)| async move {
        loop {
            let error = match events.next().await? {
                Ok(event) => return Some((event, (events, backoff, last_error))),
                Err(error) => error,
            };
            if last_error.is_none_or(|at| at.elapsed() > CALM) {
                backoff.reset();
                log(&K::plural(&()), &error);
            }
            backoff.wait().await;
            last_error = Some(Instant::now());
        }
    })
    .boxed()
}

fn log(plural: &str, error: &watcher::Error) {
    let error = match error {
        // The server has compacted its history, which is routine: the watcher lists again.
        watcher::Error::WatchError(status) if status.code == 410 => return,
        watcher::Error::InitialListFailed(cause)
        | watcher::Error::WatchStartFailed(cause)
        | watcher::Error::WatchFailed(cause) => describe(cause),
        other => other.to_string(),
    };
    tracing::warn!(%error, "cannot watch {plural}; retrying");
}
