//! Keeps the last good catalog of each URL: in memory, and for `maxStale` in a Secret, so that it
//! outlasts this leader.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::Patch;
use kube::{Api, Client};
use osupgrade_observe::catalog_copy::{CatalogCopy, SECRET, StoredCopies, key};
use osupgrade_observe::{Contact, Error};
use osupgrade_planner::snapshot::{ClusterSnapshot, Upgrade};
use osupgrade_service::deadline;
use osupgrade_service::merge_patch::difference;
use serde_json::{Value, json};

use crate::retries::{Call, Retries};
use crate::{apply, blocked_versions};

/// What the API server allows for all values of a Secret together.
const CAPACITY: usize = 1 << 20;
/// How often in one `maxStale` a copy is written only to renew its time.
const RENEWALS: u32 = 10;

type Values = BTreeMap<String, Arc<Vec<u8>>>;

/// Each URL's last answer, by the key of its copy. `None` is for one that was no valid catalog: a
/// publisher who has withdrawn a catalog must not see it come back with the next outage.
#[derive(Clone, Default)]
pub(crate) struct LastAnswers(Arc<Mutex<BTreeMap<String, Option<CatalogCopy>>>>);

impl LastAnswers {
    pub(crate) fn note(&self, key: &str, contact: &Contact) {
        match contact {
            Contact::Served(copy) => _ = self.lock().insert(key.into(), Some(copy.clone())),
            Contact::Refused => _ = self.lock().insert(key.into(), None),
            Contact::NotAsked | Contact::Unanswered(_) => {}
        }
    }

    pub(crate) fn copy(&self, key: &str) -> Option<CatalogCopy> {
        self.lock().get(key)?.clone()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Option<CatalogCopy>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct CatalogCopies {
    pub(crate) answers: LastAnswers,
    /// The Secret, unless it has to be read.
    stored: Option<StoredCopies>,
    /// The copies that it should hold, each with its encoding.
    wanted: BTreeMap<String, (CatalogCopy, Arc<Vec<u8>>)>,
    /// Why a copy is not in it, by key.
    errors: BTreeMap<String, String>,
}

impl CatalogCopies {
    pub(crate) fn error(&self, upgrade: &Upgrade) -> Option<String> {
        self.errors.get(&key(&upgrade.spec.catalog)).filter(|_| wants_copy(upgrade)).cloned()
    }

    /// Reads the Secret at the start of a term, and after a write of it has failed.
    pub(crate) async fn load(
        &mut self,
        client: &Client,
        cluster: &ClusterSnapshot,
        retries: &mut Retries,
    ) {
        if self.stored.is_some() || !retries.admit(&Call::ReadCatalogCopies) {
            return;
        }
        let stored = match StoredCopies::read(client).await {
            Ok(stored) => stored,
            Err(error) => return retries.record(Call::ReadCatalogCopies, Err(error.to_string())),
        };
        retries.record(Call::ReadCatalogCopies, Ok(()));
        for (key, value) in &stored.values {
            if self.answers.lock().contains_key(key) {
                continue;
            }
            let Some(copy) = stored.copy(key).await else { continue };
            // The last leader may have seen a block, and not lived to store it.
            let mut blocked = users(cluster, key).filter_map(blocked_versions::in_status);
            if blocked.all(|version| copy.catalog.is_blocked(&version)) {
                self.answers.lock().entry(key.clone()).or_insert(Some(copy.clone()));
                self.wanted.insert(key.clone(), (copy, value.clone()));
            }
        }
        self.stored = Some(stored);
    }

    /// Makes the Secret hold the copies that some OSUpgrade wants, and no others. Returns whether
    /// another pass should follow at once.
    pub(crate) async fn save(
        &mut self,
        client: &Client,
        cluster: &ClusterSnapshot,
        retries: &mut Retries,
    ) -> bool {
        self.update_wanted(cluster).await;
        let values = fitting(self.wanted.iter().map(|(key, (_, value))| (key, value)));
        let mut has_conflict = false;
        if let Some(old) = self
            .stored
            .take_if(|old| old.values != values && retries.admit(&Call::WriteCatalogCopies))
        {
            let written = compare_and_swap(client, &old, values.clone()).await;
            has_conflict =
                matches!(&written, Err(Error::Call { cause, .. }) if cause.is_conflict());
            let outcome = written.map(|new| self.stored = Some(new)).map_err(|e| e.to_string());
            retries.record(Call::WriteCatalogCopies, if has_conflict { Ok(()) } else { outcome });
        }

        let failed =
            retries.error(&Call::WriteCatalogCopies).or(retries.error(&Call::ReadCatalogCopies));
        let error = |key: &String| match values.contains_key(key) {
            true => failed.cloned(),
            false => Some(format!(
                "even compressed, it does not fit in the 1 MiB of the Secret {SECRET}"
            )),
        };
        let errors =
            self.wanted.keys().filter_map(|key| Some((key.clone(), error(key)?))).collect();
        std::mem::replace(&mut self.errors, errors) != self.errors || has_conflict
    }

    async fn update_wanted(&mut self, cluster: &ClusterSnapshot) {
        let keyed = Vec::from_iter(cluster.upgrades.values().map(|u| (key(&u.spec.catalog), u)));
        self.answers.lock().retain(|key, _| keyed.iter().any(|(own, _)| own == key));
        let mut earlier = std::mem::take(&mut self.wanted);
        for (key, upgrade) in keyed.into_iter().filter(|(_, upgrade)| wants_copy(upgrade)) {
            let Some(latest) = self.answers.copy(&key) else { continue };
            let (max_stale, is_down) =
                (upgrade.spec.catalog.max_stale.get(), upgrade.stale_catalog.is_some());
            let known = self.wanted.remove(&key).or_else(|| earlier.remove(&key));
            let entry =
                match known.filter(|(old, _)| !is_outdated(old, &latest, max_stale, is_down)) {
                    Some(entry) => Some(entry),
                    None => encode(latest).await,
                };
            self.wanted.extend(entry.map(|entry| (key, entry)));
        }
    }
}

fn wants_copy(upgrade: &Upgrade) -> bool {
    !upgrade.spec.catalog.max_stale.get().is_zero()
}

fn users<'a>(cluster: &'a ClusterSnapshot, of: &'a str) -> impl Iterator<Item = &'a Upgrade> {
    cluster.upgrades.values().filter(move |upgrade| key(&upgrade.spec.catalog) == of)
}

/// A power cut takes the link and the controller at once, so the stored time has to be recent before
/// any outage. Renewing it with each read would be a write every few seconds in a drain. A time that
/// lags only makes the copy expire early, and it is made exact when an outage begins.
fn is_outdated(
    stored: &CatalogCopy,
    latest: &CatalogCopy,
    max_stale: Duration,
    is_down: bool,
) -> bool {
    let lag = latest.read.duration_since(stored.read).unsigned_abs();
    (&stored.text, &stored.login) != (&latest.text, &latest.login)
        || lag >= max_stale / RENEWALS
        || (is_down && !lag.is_zero())
}

/// The values that the Secret has room for. Small ones go first, so that a huge one displaces none.
fn fitting<'a>(all: impl Iterator<Item = (&'a String, &'a Arc<Vec<u8>>)>) -> Values {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, value)| value.len());
    let mut used = 0;
    let fits = all.into_iter().take_while(|(_, value)| {
        used += value.len();
        used <= CAPACITY
    });
    fits.map(|(key, value)| (key.clone(), value.clone())).collect()
}

async fn encode(copy: CatalogCopy) -> Option<(CatalogCopy, Arc<Vec<u8>>)> {
    let encode = move || copy.encode().map(|value| (copy, Arc::new(value)));
    tokio::task::spawn_blocking(encode).await.ok()?.ok()
}

/// A patch, so that the labels and annotations stay by which Helm owns the Secret.
async fn compare_and_swap(
    client: &Client,
    old: &StoredCopies,
    values: Values,
) -> Result<StoredCopies, Error> {
    let data = |values: &Values| -> Value {
        values.iter().map(|(key, value)| (key.clone(), json!(ByteString(value.to_vec())))).collect()
    };
    let change = Patch::Merge(json!({
        "metadata": {"resourceVersion": old.resource_version},
        "data": difference(&data(&old.values), &data(&values)),
    }));
    let api = Api::<Secret>::default_namespaced(client.clone());
    let written = deadline(api.patch(SECRET, &apply::params(), &change)).await;
    let written = written
        .map_err(Error::cannot(format!("write the Secret {SECRET}, which the chart creates")))?;
    Ok(StoredCopies {
        resource_version: written.metadata.resource_version.unwrap_or_default(),
        values,
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use osupgrade_fetch::Credentials;
    use osupgrade_observe::catalog_copy::Login;

    use super::*;

    fn copy(minute: i64, text: &str, token: &str) -> CatalogCopy {
        CatalogCopy {
            read: Timestamp::from_second(minute * 60).unwrap(),
            login: Login::of(Some(&Credentials::Bearer(token.into()))),
            text: Arc::new(text.into()),
            catalog: Arc::default(),
        }
    }

    #[test]
    fn a_copy_is_written_for_a_change_for_an_outage_and_ten_times_in_max_stale() {
        let (stored, max_stale) = (copy(0, "a", "me"), Duration::from_secs(10 * 3600));
        for (latest, is_down, is_written) in [
            (copy(59, "a", "me"), false, false),
            (copy(60, "a", "me"), false, true),
            (copy(1, "b", "me"), false, true),
            (copy(1, "a", "you"), false, true),
            (copy(1, "a", "me"), true, true),
            (copy(0, "a", "me"), true, false),
        ] {
            assert_eq!(
                is_outdated(&stored, &latest, max_stale, is_down),
                is_written,
                "{}",
                latest.read
            );
        }
    }

    #[test]
    fn a_refusal_ends_a_copy_and_an_outage_does_not() {
        let answers = LastAnswers::default();
        let down = || Contact::Unanswered(Login::of(None));
        let contacts = [
            Contact::Served(copy(0, "a", "me")),
            down(),
            Contact::NotAsked,
            Contact::Refused,
            down(),
        ];
        let has_copy = contacts.map(|contact| {
            answers.note("key", &contact);
            answers.copy("key").is_some()
        });
        assert_eq!(has_copy, [true, true, true, false, false]);
    }

    #[test]
    fn a_catalog_that_is_too_large_displaces_no_other() {
        let sizes = [("a", CAPACITY), ("b", CAPACITY / 2), ("c", CAPACITY / 2)];
        let all = Values::from(sizes.map(|(key, size)| (key.into(), Arc::new(vec![0; size]))));
        assert_eq!(Vec::from_iter(fitting(all.iter()).into_keys()), ["b", "c"]);
    }
}
