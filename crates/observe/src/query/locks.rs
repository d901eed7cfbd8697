use kube::{Api, Client};
use osupgrade_planner::snapshot::DisruptionLocks;
use osupgrade_service::deadline;

use crate::decode::locks::{CONFIG_MAP, decode};
use crate::error::Error;

/// `None` if their ConfigMap does not exist.
pub async fn find(client: &Client) -> Result<Option<DisruptionLocks>, Error> {
    let found = deadline(Api::default_namespaced(client.clone()).get_opt(CONFIG_MAP)).await;
    let found = found.map_err(Error::cannot(format!("read the ConfigMap {CONFIG_MAP}")))?;
    found.map(decode).transpose()
}
