//! Keeps the fleet current, from watches and from the replies to our own calls.

use std::collections::BTreeMap;
use std::fmt::Debug;

use futures::StreamExt;
use jiff::Timestamp;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use osupgrade_api::OSUpgradeProgress;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::fleet::{Child, Fleet, Node, NodeObject, Upgrade, UpgradeObject};

/// A trimmed object that the fleet holds by name.
pub(super) trait Cached: Sized + Send + 'static {
    type Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static;

    fn trim(object: Self::Object) -> Self;
    fn shelf(fleet: &mut Fleet) -> &mut BTreeMap<String, Self>;
    /// Its name and its revision.
    fn identity(&self) -> (&str, &str);

    /// Takes over what the controller knew beyond the object.
    fn following(self, _earlier: &Self) -> Self {
        self
    }

    /// Whether a plan would come out the same with this copy as with `earlier`.
    fn repeats(&self, earlier: &Self) -> bool {
        self.identity() == earlier.identity()
    }

    /// Called for each copy that a watch delivers. Returns whether that in itself is news.
    fn delivered(&self, _fleet: &mut Fleet) -> bool {
        false
    }
}

impl Cached for Upgrade {
    type Object = UpgradeObject;

    fn trim(object: UpgradeObject) -> Self {
        object.into()
    }

    fn shelf(fleet: &mut Fleet) -> &mut BTreeMap<String, Self> {
        &mut fleet.upgrades
    }

    fn identity(&self) -> (&str, &str) {
        (&self.name, &self.revision)
    }
}

impl Cached for Child {
    type Object = OSUpgradeProgress;

    fn trim(object: OSUpgradeProgress) -> Self {
        Self::observe(object, Timestamp::now())
    }

    fn shelf(fleet: &mut Fleet) -> &mut BTreeMap<String, Self> {
        &mut fleet.children
    }

    fn identity(&self) -> (&str, &str) {
        (&self.name, &self.revision)
    }

    fn following(self, earlier: &Self) -> Self {
        Child::following(self, earlier)
    }
}

impl Cached for Node {
    type Object = NodeObject;

    fn trim(object: NodeObject) -> Self {
        object.into()
    }

    fn shelf(fleet: &mut Fleet) -> &mut BTreeMap<String, Self> {
        &mut fleet.nodes
    }

    fn identity(&self) -> (&str, &str) {
        (&self.name, &self.revision)
    }

    /// Most changes of a Node are its kubelet's heartbeat.
    fn repeats(&self, earlier: &Self) -> bool {
        *earlier == Self { revision: earlier.revision.clone(), ..self.clone() }
    }

    fn delivered(&self, fleet: &mut Fleet) -> bool {
        let Some(mark) = &self.marks.claim else {
            fleet.echoes.remove(&self.name);
            return false;
        };
        fleet.echoes.insert(self.name.clone(), mark.id.clone()).as_ref() != Some(&mark.id)
    }
}

/// Stores what the API server has just said of this name: an object, or that there is none.
pub(super) fn store<T: Cached>(fleet: &mut Fleet, name: &str, item: Option<T>) {
    match item {
        Some(item) => insert(fleet, item),
        None => drop(T::shelf(fleet).remove(name)),
    }
}

pub(super) fn insert<T: Cached>(fleet: &mut Fleet, item: T) {
    let shelf = T::shelf(fleet);
    let name = item.identity().0.to_owned();
    let item = match shelf.get(&name) {
        Some(earlier) => item.following(earlier),
        None => item,
    };
    shelf.insert(name, item);
}

/// Whether the reply to one of our calls has overtaken the watch.
fn is_overtaken<T: Cached>(fleet: &mut Fleet, item: &T) -> bool {
    let (name, revision) = item.identity();
    let order = |revision: &str| revision.parse::<u128>().ok();
    let held = T::shelf(fleet).get(name).and_then(|held| order(held.identity().1));
    held.zip(order(revision)).is_some_and(|(held, delivered)| held > delivered)
}

/// Stores a copy that a watch has delivered. Returns whether it calls for a new plan.
fn receive<T: Cached>(fleet: &mut Fleet, item: T) -> bool {
    let is_echo = item.delivered(fleet);
    if is_overtaken(fleet, &item) {
        return is_echo;
    }
    let repeats = T::shelf(fleet).get(item.identity().0).is_some_and(|held| item.repeats(held));
    insert(fleet, item);
    is_echo || !repeats
}

/// Returns whether it calls for a new plan.
type Update = Box<dyn FnOnce(&mut Fleet) -> bool + Send>;

/// The watches of Nodes, children and upgrades. They end when this is dropped.
pub(super) struct Watches {
    updates: mpsc::UnboundedReceiver<Update>,
    _tasks: JoinSet<()>,
}

impl Watches {
    /// Returns once each has listed its kind. Those lists come with the first [`Self::catch_up`].
    pub(super) async fn start(client: &Client) -> Self {
        let (sender, updates) = mpsc::unbounded_channel();
        let (listing, mut all_listed) = mpsc::channel::<()>(1);
        let mut tasks = JoinSet::new();
        tasks.spawn(follow::<Node>(client.clone(), sender.clone(), listing.clone()));
        tasks.spawn(follow::<Child>(client.clone(), sender.clone(), listing.clone()));
        tasks.spawn(follow::<Upgrade>(client.clone(), sender, listing));
        all_listed.recv().await;
        Self { updates, _tasks: tasks }
    }

    /// Stores changes until one calls for a new plan.
    pub(super) async fn next(&mut self, fleet: &mut Fleet) {
        while let Some(update) = self.updates.recv().await {
            if update(fleet) {
                return;
            }
        }
        std::future::pending().await
    }

    pub(super) fn catch_up(&mut self, fleet: &mut Fleet) {
        while let Ok(update) = self.updates.try_recv() {
            update(fleet);
        }
    }
}

/// Drops `listing` once the first list is sent.
async fn follow<T: Cached>(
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
                send(Box::new(move |fleet| {
                    replace_all(fleet, listed);
                    true
                }));
                listing.take();
            }
            Event::Apply(object) => {
                let Some(item) = decoded::<T>(object) else { continue };
                send(Box::new(move |fleet| receive(fleet, item)));
            }
            Event::Delete(object) => {
                let Some(item) = decoded::<T>(object) else { continue };
                send(Box::new(move |fleet| {
                    !is_overtaken(fleet, &item)
                        && T::shelf(fleet).remove(item.identity().0).is_some()
                }));
            }
        }
    }
}

fn replace_all<T: Cached>(fleet: &mut Fleet, listed: Vec<T>) {
    let names: std::collections::HashSet<&str> =
        listed.iter().map(|item| item.identity().0).collect();
    T::shelf(fleet).retain(|name, _| names.contains(name.as_str()));
    for item in listed {
        item.delivered(fleet);
        insert(fleet, item);
    }
}

fn decoded<T: Cached>(object: DeserializeGuard<T::Object>) -> Option<T> {
    let complain = |invalid: kube::core::error_boundary::InvalidObject| {
        let (kind, name) = (T::Object::kind(&()), invalid.metadata.name.unwrap_or_default());
        tracing::warn!(error = invalid.error, "cannot decode {kind} {name}; ignoring this change");
    };
    object.0.map(T::trim).map_err(complain).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{ClaimMark, Health};

    fn node(revision: &str) -> Node {
        Node { name: "a".into(), revision: revision.into(), ..Node::default() }
    }

    #[test]
    fn a_heartbeat_is_stored_and_calls_for_no_plan() {
        let mut fleet = Fleet::default();
        assert!(receive(&mut fleet, node("1")));

        assert!(!receive(&mut fleet, node("2")));
        assert_eq!(fleet.nodes["a"].revision, "2");
        assert!(receive(&mut fleet, Node { health: Health::Ready, ..node("3") }));
    }

    #[test]
    fn the_echo_of_a_claim_calls_for_a_plan_even_behind_a_reply() {
        for replied in ["1", "2"] {
            let (mut fleet, mut marked) = (Fleet::default(), node("1"));
            marked.marks.claim = Some(ClaimMark::default());
            insert(&mut fleet, Node { revision: replied.into(), ..marked.clone() });

            assert!(receive(&mut fleet, marked.clone()));
            assert!(!receive(&mut fleet, marked));
        }
    }
}
