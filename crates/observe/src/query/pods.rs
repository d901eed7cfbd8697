use kube::api::ListParams;
use kube::{Api, Client};
use osupgrade_planner::snapshot::Pod;
use osupgrade_service::deadline;

use crate::decode::PodObject;
use crate::error::Error;

pub(super) async fn list(client: &Client, node: &str) -> Result<Vec<Pod>, Error> {
    let of_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = deadline(Api::<PodObject>::all(client.clone()).list(&of_node)).await;
    let listed = listed.map_err(Error::cannot(format!("list the pods of {node}")))?;
    Ok(listed.into_iter().filter_map(|pod| pod.trim(client.default_namespace())).collect())
}
