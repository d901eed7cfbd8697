//! Reads each OSUpgrade's catalog in the background: at its interval, and when the planner asks.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use osupgrade_api::CatalogSource;
use osupgrade_observe::{CatalogReader, Contact, catalog_copy};
use osupgrade_planner::snapshot::{CatalogRead, CatalogState, ClusterSnapshot, Upgrade};
use osupgrade_service::Backoff;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::blocked_versions::{self, BlockedVersions};
use crate::catalog_copies::{CatalogCopies, LastAnswers};

/// A ConfigMap costs little to read, and whoever edits one expects an answer.
const CONFIG_MAP_INTERVAL: Duration = Duration::from_secs(10);
/// The longest pause between two reads of a catalog that is invalid.
const INVALID_INTERVAL: Duration = Duration::from_secs(30);
/// The shortest pause between two reads, however often the planner asks.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// The pause before the read that confirms a lifted block, in which an upload can end.
const CONFIRM_AFTER: Duration = Duration::from_secs(3);
/// How long a read that the planner waits for may take before the status says so.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Catalogs {
    client: Client,
    http: osupgrade_fetch::Client,
    /// By the OSUpgrade's UID.
    feeds: HashMap<String, Feed>,
    pub(crate) copies: CatalogCopies,
    changed: Arc<Notify>,
}

/// The reading of one source. It ends when this is dropped.
struct Feed {
    source: CatalogSource,
    /// The target and the nonce. A new one may rest on a catalog that was published a moment ago, so
    /// reads that began before `valid_from` do not count for it.
    request: [String; 3],
    valid_from: Timestamp,
    /// The planner waits for a read that begins after this.
    wanted: watch::Sender<Timestamp>,
    latest: watch::Receiver<(CatalogState, CatalogRead, Contact)>,
    _task: JoinSet<()>,
}

impl Catalogs {
    pub(crate) fn new(client: Client, http: osupgrade_fetch::Client) -> Self {
        Self {
            client,
            http,
            feeds: HashMap::new(),
            copies: CatalogCopies::default(),
            changed: Arc::default(),
        }
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Has the catalog read anew, unless such a read is already on its way.
    pub(crate) fn ask(&self, upgrade: &Upgrade) {
        if let Some(feed) = self.feeds.get(&upgrade.uid)
            && *feed.wanted.borrow() <= feed.latest.borrow().1.started
        {
            feed.wanted.send_replace(Timestamp::now());
        }
    }

    /// Gives each OSUpgrade the latest read of the source that its spec names now, or a copy in its
    /// place.
    pub(crate) fn supply(&mut self, cluster: &mut ClusterSnapshot, now: Timestamp) {
        self.feeds.retain(|uid, feed| {
            cluster.upgrades.values().any(|u| u.uid == *uid && u.spec.catalog == feed.source)
        });
        for upgrade in cluster.upgrades.values_mut() {
            let feed = self.feeds.entry(upgrade.uid.clone()).or_insert_with(|| {
                let source = upgrade.spec.catalog.clone();
                let reader = CatalogReader::new(self.client.clone(), self.http.clone(), source);
                Feed::start(upgrade, reader, self.copies.answers.clone(), self.changed.clone())
            });
            let is_inline = !feed.source.inline.is_empty();
            if !is_inline && feed.request != request(upgrade) {
                (feed.request, feed.valid_from) = (request(upgrade), Timestamp::now());
                feed.wanted.send_replace(feed.valid_from);
            }
            let (state, read, contact) = feed.latest.borrow().clone();
            upgrade.catalog =
                if read.started < feed.valid_from { CatalogState::Loading } else { state };
            upgrade.catalog_read = (!is_inline).then_some(read);
            (upgrade.stale_catalog, upgrade.catalog_copy_error) =
                (None, self.copies.error(upgrade));
            if let Contact::Unanswered(login) = contact
                && let Some(copy) = self.copies.answers.copy(&catalog_copy::key(&feed.source))
                && copy.login == login
            {
                upgrade.fall_back_to(copy.catalog, copy.read, now);
            }
        }
    }
}

fn request(Upgrade { spec, .. }: &Upgrade) -> [String; 3] {
    [&spec.desired_version, &spec.channel, &spec.retry_nonce].map(String::clone)
}

impl Feed {
    fn start(
        upgrade: &Upgrade,
        reader: CatalogReader,
        answers: LastAnswers,
        changed: Arc<Notify>,
    ) -> Self {
        let source = upgrade.spec.catalog.clone();
        let blocked = blocked_versions::in_status(upgrade).filter(|_| source.inline.is_empty());

        let (wanted, wants) = watch::channel(Timestamp::now());
        let (publish, latest) = watch::channel(Default::default());
        let (contact, key) = (reader.contact(), catalog_copy::key(&source));
        let results = Results { latest: publish, contact, answers, key, changed };
        let task = Task { reader, source: source.clone(), wants, results };
        let _task = JoinSet::from_iter([task.run(BlockedVersions::starting_with(blocked))]);
        Self {
            source,
            request: request(upgrade),
            valid_from: Timestamp::MIN,
            wanted,
            latest,
            _task,
        }
    }
}

struct Task {
    reader: CatalogReader,
    source: CatalogSource,
    wants: watch::Receiver<Timestamp>,
    results: Results,
}

/// Where a task puts what it has read. It is a field of its own, so that the task can publish while
/// a read has borrowed its reader.
struct Results {
    latest: watch::Sender<(CatalogState, CatalogRead, Contact)>,
    contact: watch::Receiver<Contact>,
    answers: LastAnswers,
    key: String,
    changed: Arc<Notify>,
}

impl Results {
    fn publish(&self, state: CatalogState, started: Timestamp) {
        let contact = self.contact.borrow().clone();
        self.answers.note(&self.key, &contact);
        self.latest.send_replace((
            state,
            CatalogRead { started, ended: Timestamp::now() },
            contact,
        ));
        self.changed.notify_one();
    }
}

impl Task {
    async fn run(mut self, mut blocked: BlockedVersions) {
        let mut backoff = Backoff::default();
        loop {
            let started = Timestamp::now();
            let state = self.read().await;
            if let CatalogState::Ready(catalog) = &state {
                backoff.reset();
                if !blocked.believes(catalog) {
                    sleep(CONFIRM_AFTER).await;
                    continue;
                }
            }
            let interval = self.source.refresh_interval.get();
            let pause = match state {
                _ if !self.source.inline.is_empty() => Duration::MAX,
                CatalogState::Unavailable(_) => backoff.next_delay().min(interval),
                _ if self.source.url.is_empty() => interval.min(CONFIG_MAP_INTERVAL),
                CatalogState::Ready(_) => interval,
                _ => interval.min(INVALID_INTERVAL),
            };
            self.results.publish(state.clone(), started);
            match self.reader.retry_after() {
                Some(delay) => _ = timeout(delay, self.repeat_when_asked(state, started)).await,
                None => sleep(LEAST_PAUSE).await,
            }
            tokio::select! {
                () = sleep(pause) => {}
                _ = self.wants.wait_for(|wanted| *wanted > started) => {}
            }
        }
    }

    /// For a server that has asked to be left alone: its refusal is the answer to whoever asks.
    async fn repeat_when_asked(&mut self, refusal: CatalogState, mut answered: Timestamp) {
        loop {
            drop(self.wants.wait_for(|wanted| *wanted > answered).await);
            answered = Timestamp::now();
            self.results.publish(refusal.clone(), answered);
            sleep(LEAST_PAUSE).await;
        }
    }

    /// One read. While the planner is kept waiting by it, the catalog counts as unavailable.
    async fn read(&mut self) -> CatalogState {
        let silent = format!("{} has not answered within {PATIENCE:?}", self.reader.describe());
        let last_started = self.results.latest.borrow().1.started;
        let late = async {
            sleep(PATIENCE).await;
            drop(self.wants.wait_for(|wanted| *wanted > last_started).await);
        };
        let mut read = pin!(self.reader.read());
        tokio::select! {
            state = &mut read => return state,
            () = late => {}
        }
        self.results.publish(CatalogState::Unavailable(silent), Timestamp::now());
        read.await
    }
}
