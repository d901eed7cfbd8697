use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use osupgrade_api::IMAGE_URLS_SECRET;
use osupgrade_planner::snapshot::ImageUrls;
use osupgrade_service::deadline;

use crate::error::Error;

pub async fn read(client: &Client) -> Result<ImageUrls, Error> {
    let found = deadline(Api::default_namespaced(client.clone()).get(IMAGE_URLS_SECRET)).await;
    found.map(decode).map_err(Error::cannot("read that Secret, which the chart creates"))
}

pub fn decode(Secret { metadata, data, .. }: Secret) -> ImageUrls {
    let entries = data.into_iter().flatten();
    ImageUrls {
        resource_version: metadata.resource_version.unwrap_or_default(),
        by_key: entries.map(|(key, url)| (key, String::from_utf8_lossy(&url.0).into())).collect(),
    }
}
