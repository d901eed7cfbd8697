//! Reads each upgrade's catalog, and again when it is due, without holding up a pass.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use osupgrade_api::CatalogSource;
use osupgrade_observe::CatalogReader;
use osupgrade_planner::snapshot::{CatalogState, ClusterSnapshot};
use osupgrade_service::Backoff;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

/// A ConfigMap costs little to read, and whoever edits one expects an answer.
const CONFIG_MAP_INTERVAL: Duration = Duration::from_secs(10);

/// The longest pause between two attempts on a source that is down or invalid.
const INVALID_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Catalogs {
    client: Client,
    http: osupgrade_fetch::Client,
    /// By the upgrade's UID.
    feeds: HashMap<String, Feed>,
    changed: Arc<Notify>,
}

struct Feed {
    spec: CatalogSource,
    /// A new version or nonce may rest on a catalog that was published a moment ago.
    occasion: (String, String),
    latest: watch::Receiver<CatalogState>,
    /// Ends the reading when dropped.
    _task: JoinSet<()>,
}

impl Catalogs {
    pub(crate) fn new(client: Client, http: osupgrade_fetch::Client) -> Self {
        Self { client, http, feeds: HashMap::new(), changed: Arc::default() }
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Gives each upgrade the latest word on the source that its spec names now.
    pub(crate) fn supply(&mut self, cluster: &mut ClusterSnapshot) {
        self.feeds.retain(|uid, _| cluster.upgrades.values().any(|upgrade| upgrade.uid == *uid));
        for upgrade in cluster.upgrades.values_mut() {
            let spec = &upgrade.spec;
            let occasion =
                (format!("{}/{}", spec.desired_version, spec.channel), spec.retry_nonce.clone());
            let feed = self.feeds.get(&upgrade.uid);
            if feed.is_none_or(|feed| feed.spec != spec.catalog || feed.occasion != occasion) {
                let (sender, latest) = watch::channel(CatalogState::Loading);
                let reader = CatalogReader::new(
                    self.client.clone(),
                    self.http.clone(),
                    spec.catalog.clone(),
                );
                let _task = JoinSet::from_iter([follow(
                    reader,
                    spec.catalog.clone(),
                    sender,
                    self.changed.clone(),
                )]);
                self.feeds.insert(
                    upgrade.uid.clone(),
                    Feed { spec: spec.catalog.clone(), occasion, latest, _task },
                );
            }
            upgrade.catalog = self.feeds[&upgrade.uid].latest.borrow().clone();
        }
    }
}

async fn follow(
    mut reader: CatalogReader,
    spec: CatalogSource,
    latest: watch::Sender<CatalogState>,
    changed: Arc<Notify>,
) {
    let mut backoff = Backoff::default();
    loop {
        let source = reader.read().await;
        let interval = spec.refresh_interval.get();
        let pause = match source {
            _ if !spec.inline.is_empty() => Duration::MAX,
            CatalogState::Unavailable(_) => backoff.next_delay().min(interval),
            _ if spec.url.is_empty() => interval.min(CONFIG_MAP_INTERVAL),
            CatalogState::Ready(_) => interval,
            _ => interval.min(INVALID_INTERVAL),
        };
        if matches!(source, CatalogState::Ready(_)) {
            backoff.reset();
        }
        if latest.send_replace(source.clone()) != source {
            changed.notify_one();
        }
        tokio::time::sleep(pause).await;
    }
}
