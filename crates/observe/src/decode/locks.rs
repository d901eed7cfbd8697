//! The locks as a ConfigMap: a key for each locked Node's UID, with its lock as JSON.

use k8s_openapi::api::core::v1::ConfigMap;
use osupgrade_planner::snapshot::DisruptionLocks;

use crate::error::Error;

pub const CONFIG_MAP: &str = "osupgrade-claims";

pub fn decode(map: ConfigMap) -> Result<DisruptionLocks, Error> {
    let entry = |(key, text): (String, String)| match serde_json::from_str(&text) {
        Ok(lock) => Ok((key, lock)),
        Err(cause) => Err(Error::UndecodableLock { name: CONFIG_MAP, key, cause }),
    };
    Ok(DisruptionLocks {
        resource_version: map.metadata.resource_version.unwrap_or_default(),
        by_node: map.data.into_iter().flatten().map(entry).collect::<Result<_, _>>()?,
    })
}
