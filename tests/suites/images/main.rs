//! Catalogs, transports, signatures and upgrade paths, with the real tools that publish images.
#![cfg(test)]

mod bundles;
mod delta;
mod formats;
mod mkosi;
mod offline;
mod parts;
mod paths;
mod peers;
mod signatures;
mod sources;
mod transports;
mod tunnel;

use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::*;
use serde_json::Value;

/// A catalog's entry with more fields.
fn entry(image: &Published, more: Value) -> Value {
    let mut entry = image.entry();
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

/// The part of a spec that gives these entries as its catalog.
fn inline(entries: impl IntoIterator<Item = Value>) -> Value {
    json!({"catalog": {"inline": catalog(entries)}})
}

/// Waits until a condition of `fleet` is not true, for a cause with these words.
async fn wait_for_objection(bed: &Bed, kind: &str, words: &str) -> OSUpgrade {
    bed.wait_for("fleet", |upgrade: &OSUpgrade| {
        condition(upgrade, kind).is_some_and(|c| c.status != "True" && c.message.contains(words))
    })
    .await
}

/// The word `secret` is in no status, event or log.
async fn assert_nothing_leaked(bed: &Bed, daemons: &[&Daemon]) {
    let mut public: Vec<_> = daemons.iter().map(|daemon| daemon.logs()).collect();
    public.extend(bed.list::<OSUpgrade>().await.iter().map(|o| status(o).to_string()));
    public.extend(bed.list::<OSUpgradeProgress>().await.iter().map(|o| status(o).to_string()));
    public.extend(bed.events().await.into_iter().filter_map(|event| event.note));
    assert_eq!(public.iter().flat_map(|text| text.lines()).find(|l| l.contains("secret")), None);
}
