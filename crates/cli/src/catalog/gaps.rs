//! What makes a catalog that parses unfit to publish, or likely to leave nodes with no way forward.

use std::collections::HashMap;

use osupgrade_catalog::{Catalog, Image, Platform, Version, parse_url, redact_url};

/// Every image of a catalog, newest first.
pub(super) fn all_images(catalog: &Catalog) -> impl Iterator<Item = &Image> {
    catalog.versions().iter().flat_map(|version| catalog.images(version))
}

/// URLs that have two checksums, as when each release is uploaded over the last. Only one of the
/// entries can be installed. In a registry, the layers of one artifact do share a URL.
pub(super) fn shared_urls<'a>(images: impl Iterator<Item = &'a Image>) -> Vec<(&'a Image, String)> {
    let (mut seen, mut found) = (HashMap::new(), Vec::new());
    for image in images {
        for (text, checksum) in image.release.files() {
            let Some(url) = parse_url(text).ok().filter(|url| url.scheme() != "oci") else {
                continue;
            };
            let (shown, query) = (redact_url(text), url.query().map(str::to_owned));
            let (first, its) = *seen.entry((shown.clone(), query)).or_insert((image, checksum));
            if its != checksum {
                let why = format!(
                    "{shown} is also the URL of {first}, with another checksum; give each file a \
                     name of its own"
                );
                found.push((image, why));
            }
        }
    }
    found
}

/// Partition UUIDs that two versions have. A node refuses an image that would give its idle slot a
/// UUID of its running one.
pub(super) fn shared_uuids(catalog: &Catalog) -> Vec<String> {
    let (mut seen, mut found) = (HashMap::new(), Vec::new());
    for image in all_images(catalog) {
        for uuid in image.release.parts.values().filter_map(|part| part.partition.uuid) {
            let first = *seen.entry(uuid).or_insert(image);
            if first.version() != image.version() {
                found.push(format!(
                    "{first} and {image} have the same partUUID {uuid}, so no node can go from one \
                     to the other; build each release with UUIDs of its own"
                ));
            }
        }
    }
    found
}

/// The platforms that the version before this channel's has an image for, and its own has not.
pub(super) fn lost_platforms(catalog: &Catalog, channel: &str) -> Vec<String> {
    let on_offer = |version: &&Version| catalog.check_version(version).is_ok();
    let Some(version) = catalog.channel(channel).ok().filter(on_offer) else { return Vec::new() };
    let Some(before) = older_than(catalog, version).find(on_offer) else { return Vec::new() };
    (catalog.images(before).flat_map(|image| image.hardware.platforms()))
        .filter(|platform| catalog.image(version, platform).is_err())
        .map(|platform| {
            format!(
                "channel {channel}: {version} has no image for {platform}, which {before} had; \
                 a rollout that selects such nodes will wait"
            )
        })
        .collect()
}

/// The images whose `minVersion` no older node can reach, since every hop is gone or blocked.
pub(super) fn missing_hops(catalog: &Catalog) -> Vec<String> {
    let missing = |image: &Image| {
        let min = image.min_version.as_ref().filter(|_| !catalog.is_blocked(image.version()))?;
        let has_hop = |platform: &Platform| {
            let mut hops = older_than(catalog, image.version())
                .take_while(|hop| (*hop).partial_cmp(min).is_none_or(|order| order.is_ge()));
            hops.any(|hop| hop >= min && serves(catalog, hop, platform))
        };
        (!image.hardware.platforms().all(|platform| has_hop(&platform))).then(|| {
            format!("{image}: it needs at least {min}, and no image is left to take a node there")
        })
    };
    all_images(catalog).filter_map(missing).collect()
}

/// For a platform of any architecture, an image of some architecture counts.
fn serves(catalog: &Catalog, version: &Version, platform: &Platform) -> bool {
    let archs = catalog.images(version).map(|image| image.hardware.arch.clone());
    archs.map(|arch| platform.arch.clone().or(arch)).any(|arch| {
        catalog.image(version, &Platform { arch, variant: platform.variant.clone() }).is_ok()
    })
}

/// Newest first.
fn older_than<'a>(catalog: &'a Catalog, version: &Version) -> impl Iterator<Item = &'a Version> {
    let versions = catalog.versions();
    let start = versions.partition_point(|other| other.total_cmp(version).is_ge());
    versions[start..].iter().filter(move |other| *other < version)
}
