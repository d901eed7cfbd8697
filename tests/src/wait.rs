//! Waiting on conditions. Every wait panics after [`TIMEOUT`], and says what it last saw.

use std::fmt::Debug;
use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::Task;

/// How long any wait lasts. It is generous, for machines under heavy load.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

/// A Kubernetes object with a Rust type.
pub trait Object:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Polls until `probe` gives a value.
pub async fn wait_for<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within_timeout(what, async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL).await,
            }
        }
    })
    .await
}

/// Polls until `holds` is true.
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}

pub async fn within_timeout<T>(what: &str, work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(TIMEOUT, work).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// A watch that rides out outages of the API server.
pub(crate) fn events<K: Object>(
    api: Api<K>,
    fields: &str,
) -> impl Stream<Item = Event<K>> + use<K> {
    watcher::watcher(api, watcher::Config::default().fields(fields)).filter_map(async |event| {
        if event.is_err() {
            tokio::time::sleep(3 * POLL).await;
        }
        event.ok()
    })
}

/// Watches the objects that `fields` selects, until a state of one satisfies `holds`.
pub(crate) async fn watch_until<K: Object>(
    api: Api<K>,
    fields: String,
    holds: impl Fn(&K) -> bool,
    caller: &Location<'_>,
) -> K {
    let mut last = None;
    let found = tokio::time::timeout(TIMEOUT, async {
        let mut events = events(api, &fields).boxed();
        while let Some(event) = events.next().await {
            match event {
                Event::Apply(object) | Event::InitApply(object) if holds(&object) => {
                    return object;
                }
                Event::Apply(object) | Event::InitApply(object) => last = Some(object),
                Event::Delete(_) => last = None,
                Event::Init | Event::InitDone => {}
            }
        }
        unreachable!("a watcher never ends")
    });
    found.await.unwrap_or_else(|_| {
        let last = last.map_or("nothing".to_owned(), |mut object| {
            object.meta_mut().managed_fields = None;
            serde_json::to_string_pretty(&object).expect("an object serializes")
        });
        panic!("{caller}: timed out waiting on the {} with {fields}; last saw {last}", K::kind(&()))
    })
}

/// Every state that the objects of one kind go through, in order. Deletions are left out.
pub struct Recording<K> {
    states: Arc<Mutex<Vec<K>>>,
    _task: Task,
}

impl<K: Object> Recording<K> {
    pub(crate) async fn start(api: Api<K>) -> Self {
        let states = Arc::new(Mutex::new(Vec::new()));
        let recorded = Arc::clone(&states);
        let record = move |event| {
            if let Event::Apply(object) | Event::InitApply(object) = event {
                recorded.lock().expect("no panic under the lock").push(object);
            }
        };
        let mut events = events(api, "").boxed();
        while let Some(event) = events.next().await.filter(|e| !matches!(e, Event::InitDone)) {
            record(event);
        }
        let _task = Task::spawn(async move {
            while let Some(event) = events.next().await {
                record(event);
            }
        });
        Self { states, _task }
    }

    pub fn states(&self) -> Vec<K> {
        self.states.lock().expect("no panic under the lock").clone()
    }
}
