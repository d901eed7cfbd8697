//! Keeps the snapshot current from watches.
//!
//! The replies to the controller's own calls go into the same snapshot, and may be newer than what a
//! watch delivers afterwards. Such a late event is not stored, but it is still looked at: it is how
//! the controller learns that the watch has caught up with one of its writes.

use futures::StreamExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use osupgrade_observe::object::{self, Trimmed, insert};
use osupgrade_planner::snapshot::{ClusterSnapshot, Inventory, Node, NodeProgress, Upgrade};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

trait Watched: Trimmed {
    /// Whether a plan would come out the same with this copy as with `earlier`.
    fn repeats(&self, earlier: &Self) -> bool {
        self.resource_version() == earlier.resource_version()
    }

    /// Called for each copy that the watch delivers. Returns whether that alone calls for a plan.
    fn delivered(&self, _cluster: &mut ClusterSnapshot) -> bool {
        false
    }
}

impl Watched for Upgrade {}
impl Watched for NodeProgress {}
impl Watched for Inventory {}

impl Watched for Node {
    /// Most changes of a Node are its kubelet's heartbeat.
    fn repeats(&self, earlier: &Self) -> bool {
        *earlier == Self { resource_version: earlier.resource_version.clone(), ..self.clone() }
    }

    fn delivered(&self, cluster: &mut ClusterSnapshot) -> bool {
        let confirmed = &mut cluster.watch_confirmed_locks;
        let Some(lock) = &self.managed.lock else {
            confirmed.remove(&self.name);
            return false;
        };
        confirmed.insert(self.name.clone(), lock.id.clone()).as_ref() != Some(&lock.id)
    }
}

/// Whether the snapshot has a newer copy, from the reply to one of our calls.
fn is_overtaken<T: Watched>(cluster: &mut ClusterSnapshot, item: &T) -> bool {
    let order = |item: &T| item.resource_version().parse::<u128>().ok();
    let held = T::all_in(cluster).get(item.name()).and_then(order);
    held.zip(order(item)).is_some_and(|(held, delivered)| held > delivered)
}

/// Stores a copy that a watch has delivered. Returns whether it calls for a new plan.
fn receive<T: Watched>(cluster: &mut ClusterSnapshot, item: T) -> bool {
    let confirms_a_write = item.delivered(cluster);
    if is_overtaken(cluster, &item) {
        return confirms_a_write;
    }
    let repeats = T::all_in(cluster).get(item.name()).is_some_and(|held| item.repeats(held));
    insert(cluster, item);
    confirms_a_write || !repeats
}

fn receive_deletion<T: Watched>(cluster: &mut ClusterSnapshot, item: &T) -> bool {
    let is_news = !is_overtaken(cluster, item) && T::all_in(cluster).contains_key(item.name());
    if is_news {
        object::store::<T>(cluster, item.name(), None);
    }
    is_news
}

/// Returns whether it calls for a new plan.
type Update = Box<dyn FnOnce(&mut ClusterSnapshot) -> bool + Send>;

/// The watches of Nodes, OSNodes, OSUpgradeProgresses and OSUpgrades. They end when this is dropped.
pub(crate) struct Watches {
    updates: mpsc::UnboundedReceiver<Update>,
    _tasks: JoinSet<()>,
}

impl Watches {
    /// Returns once each has listed its kind. Those lists come with the first [`Self::catch_up`].
    pub(crate) async fn start(client: &Client) -> Self {
        let (sender, updates) = mpsc::unbounded_channel();
        let (listing, mut all_listed) = mpsc::channel::<()>(1);
        let mut tasks = JoinSet::new();
        tasks.spawn(follow::<Node>(client.clone(), sender.clone(), listing.clone()));
        tasks.spawn(follow::<Inventory>(client.clone(), sender.clone(), listing.clone()));
        tasks.spawn(follow::<NodeProgress>(client.clone(), sender.clone(), listing.clone()));
        tasks.spawn(follow::<Upgrade>(client.clone(), sender, listing));
        all_listed.recv().await;
        Self { updates, _tasks: tasks }
    }

    /// Stores changes until one calls for a new plan.
    pub(crate) async fn next(&mut self, cluster: &mut ClusterSnapshot) {
        while let Some(update) = self.updates.recv().await {
            if update(cluster) {
                return;
            }
        }
        std::future::pending().await
    }

    pub(crate) fn catch_up(&mut self, cluster: &mut ClusterSnapshot) {
        while let Ok(update) = self.updates.try_recv() {
            update(cluster);
        }
    }
}

/// Drops `listing` once the first list is sent.
async fn follow<T: Watched>(
    client: Client,
    updates: mpsc::UnboundedSender<Update>,
    listing: mpsc::Sender<()>,
) {
    // Small pages, since a page is held whole and untrimmed.
    let mut events =
        osupgrade_service::watch(Api::all(client), watcher::Config::default().page_size(250));
    let (mut listing, mut listed) = (Some(listing), Vec::new());
    let send = |update: Update| drop(updates.send(update));
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => listed.extend(decoded::<T>(object)),
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                send(Box::new(move |cluster| {
                    replace_all(cluster, listed);
                    true
                }));
                listing.take();
            }
            Event::Apply(object) => {
                let Some(item) = decoded::<T>(object) else { continue };
                send(Box::new(move |cluster| receive(cluster, item)));
            }
            Event::Delete(object) => {
                let Some(item) = decoded::<T>(object) else { continue };
                send(Box::new(move |cluster| receive_deletion(cluster, &item)));
            }
        }
    }
}

fn replace_all<T: Watched>(cluster: &mut ClusterSnapshot, listed: Vec<T>) {
    let names: std::collections::HashSet<&str> = listed.iter().map(T::name).collect();
    let gone = T::all_in(cluster).keys().filter(|name| !names.contains(name.as_str()));
    for name in gone.cloned().collect::<Vec<_>>() {
        object::store::<T>(cluster, &name, None);
    }
    for item in listed {
        item.delivered(cluster);
        insert(cluster, item);
    }
}

fn decoded<T: Watched>(object: DeserializeGuard<T::Object>) -> Option<T> {
    let complain = |invalid: kube::core::error_boundary::InvalidObject| {
        let (kind, name) = (T::Object::kind(&()), invalid.metadata.name.unwrap_or_default());
        tracing::warn!(error = invalid.error, "cannot decode {kind} {name}; ignoring this change");
    };
    object.0.map(T::trim).map_err(complain).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use osupgrade_planner::snapshot::{Health, LockAnnotation};

    fn node(resource_version: &str) -> Node {
        Node { name: "a".into(), resource_version: resource_version.into(), ..Node::default() }
    }

    #[test]
    fn a_heartbeat_is_stored_and_calls_for_no_plan() {
        let mut cluster = ClusterSnapshot::default();
        assert!(receive(&mut cluster, node("1")));

        assert!(!receive(&mut cluster, node("2")));
        assert_eq!(cluster.nodes["a"].resource_version, "2");
        assert!(receive(&mut cluster, Node { health: Health::Ready, ..node("3") }));
    }

    #[test]
    fn the_delivery_of_a_lock_calls_for_a_plan_even_behind_a_reply() {
        for replied in ["1", "2"] {
            let (mut cluster, mut locked) = (ClusterSnapshot::default(), node("1"));
            locked.managed.lock = Some(LockAnnotation::default());
            insert(&mut cluster, Node { resource_version: replied.into(), ..locked.clone() });

            assert!(receive(&mut cluster, locked.clone()));
            assert!(!receive(&mut cluster, locked));
        }
    }
}
