//! Writes the Secret that holds the image URLs with credentials.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use osupgrade_api::IMAGE_URLS_SECRET;
use osupgrade_observe::Error;
use osupgrade_observe::query::image_urls::decode;
use osupgrade_planner::snapshot::ImageUrls;
use osupgrade_service::deadline;
use osupgrade_service::merge_patch::difference;
use serde_json::{Map, Value, json};

/// A patch, so that the labels and annotations stay by which Helm owns the Secret.
pub(crate) async fn compare_and_swap(
    client: &Client,
    params: &PatchParams,
    old: &ImageUrls,
    new: &ImageUrls,
) -> Result<ImageUrls, Error> {
    let change = Patch::Merge(json!({
        "metadata": {"resourceVersion": new.resource_version},
        "data": difference(&data(old), &data(new)),
    }));
    let api = Api::<Secret>::default_namespaced(client.clone());
    let written = deadline(api.patch(IMAGE_URLS_SECRET, params, &change)).await;
    written.map(decode).map_err(Error::cannot("write that Secret"))
}

fn data(urls: &ImageUrls) -> Value {
    let entry =
        |(key, url): (&String, &String)| (key.clone(), json!(ByteString(url.clone().into())));
    urls.by_key.iter().map(entry).collect::<Map<_, _>>().into()
}
