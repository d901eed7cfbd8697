//! Keeps passwords and signed queries out of the OSUpgradeProgresses, which many people may read.
//! Such a URL goes into a Secret that only the controller and the agents can read, and the
//! OSUpgradeProgress gets the rest of it and the key.

use std::collections::BTreeMap;
use std::time::Duration;

use osupgrade_api::{FileRef, ImageRef};
use osupgrade_catalog::{Image, parse_url, redact_url};

use super::decisions::Decisions;
use super::write;
use crate::rollout::{RolloutState, names};
use crate::snapshot::{ClusterSnapshot, Query, after};

/// How often the Secret is read again while it is in use, in case someone has emptied it.
const REREAD: Duration = Duration::from_secs(30);

/// An image as an OSUpgradeProgress shows it, and the URLs that had to be left out, by key.
pub(super) struct Redacted {
    pub(super) image: ImageRef,
    hidden: Vec<(String, String)>,
}

impl Redacted {
    pub(super) fn of_entry(owner: &str, image: &Image) -> Self {
        Self::new(owner, image.release.to_image_ref(&image.requires))
    }

    /// `None` unless the OSUpgradeProgress has credentials in it, as those stored by 0.1 may.
    pub(super) fn of_stored(owner: &str, image: &ImageRef) -> Option<Self> {
        image.files().any(|file| has_credentials(file.url)).then(|| Self::new(owner, image.clone()))
    }

    /// `owner` is the OSUpgrade's UID. The key does not depend on the credentials, so they cannot be
    /// guessed from it, and a URL that is signed anew changes only the Secret.
    fn new(owner: &str, mut image: ImageRef) -> Self {
        let mut hidden = Vec::new();
        for FileRef { url, url_key: key, checksum, .. } in image.files_mut() {
            if has_credentials(url) {
                let shown = redact_url(url);
                *key = names::digest(&format!("{owner} {shown} {checksum}"));
                hidden.push((key.clone(), std::mem::replace(url, shown)));
            }
        }
        Self { image, hidden }
    }

    /// Whether an agent that is given this image would find its URLs.
    pub(super) fn is_in_secret(&self, cluster: &ClusterSnapshot) -> bool {
        let stored = cluster.image_urls.as_ref();
        self.hidden.iter().all(|(key, _)| stored.is_some_and(|(s, _)| s.by_key.contains_key(key)))
    }
}

fn has_credentials(text: &str) -> bool {
    text.contains(['@', '?', '#'])
        && parse_url(text).is_ok_and(|url| {
            let parts = [Some(url.username()), url.password(), url.query(), url.fragment()];
            parts.into_iter().flatten().any(|part| !part.is_empty())
        })
}

/// The [`Redacted`] form of each image that a rollout's unfinished nodes need. There are only a few.
pub(super) struct RolloutImages<'a>(Vec<(&'a Image, Redacted)>);

impl<'a> RolloutImages<'a> {
    pub(super) fn of(rollout: &RolloutState<'a>) -> Self {
        let mut images = Self(Vec::new());
        let is_wanted = |node: &&_| rollout.needs_image(node);
        for image in
            rollout.nodes.iter().filter(is_wanted).filter_map(|n| rollout.path.image(n.node))
        {
            if images.get(image).is_none() {
                images.0.push((image, Redacted::of_entry(&rollout.upgrade.uid, image)));
            }
        }
        images
    }

    pub(super) fn get(&self, image: &Image) -> Option<&Redacted> {
        self.0.iter().find(|(own, _)| std::ptr::eq(*own, image)).map(|(_, redacted)| redacted)
    }
}

/// Makes the Secret hold the URLs that some node still needs, and no others.
pub(super) fn decide(decisions: &mut Decisions<'_>, of_rollouts: &[RolloutImages<'_>]) {
    let cluster = decisions.cluster;
    // `None` keeps what is stored, for a URL that the catalog does not give now.
    let mut wanted: BTreeMap<String, Option<String>> = BTreeMap::new();
    let mut is_in_use = false;
    for progress in cluster.progresses.values() {
        let (Some(owner), Some(image)) = (&progress.owner, &progress.spec.image) else { continue };
        let mut keys =
            image.files().map(|file| file.url_key).filter(|key| !key.is_empty()).peekable();
        is_in_use |= keys.peek().is_some();
        if !progress.is_finished() {
            keys.for_each(|key| _ = wanted.entry(key.clone()).or_default());
            let exposed = Redacted::of_stored(owner, image).into_iter().flat_map(|r| r.hidden);
            wanted.extend(exposed.map(|(key, url)| (key, Some(url))));
        }
    }
    let current = of_rollouts.iter().flat_map(|images| &images.0).flat_map(|(_, r)| &r.hidden);
    wanted.extend(current.map(|(key, url)| (key.clone(), Some(url.clone()))));

    let Some((stored, read)) = &cluster.image_urls else {
        if is_in_use || !wanted.is_empty() {
            decisions.need(Query::ImageUrls.into());
        }
        return;
    };
    if !wanted.is_empty() && decisions.now >= after(*read, REREAD) {
        decisions.need(Query::ImageUrls.into());
    }
    let resolve = |(key, url): (String, Option<String>)| {
        let url = url.or_else(|| stored.by_key.get(&key).cloned())?;
        Some((key, url))
    };
    decisions
        .write(write::store_image_urls(stored, wanted.into_iter().filter_map(resolve).collect()));
}
