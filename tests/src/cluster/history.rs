//! Every write that the cluster stored, in order, from etcd itself. A watch of the API server would
//! lose some whenever that restarts, and could not order those of different kinds.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Cluster;
use crate::http;

/// One stored write.
#[derive(Clone, Debug)]
pub struct Change {
    pub revision: u64,
    /// As `minions/NAME` or `osupgrade.dev/osupgrades/NAME`.
    pub key: String,
    /// Null for a deletion.
    pub object: Value,
}

impl Cluster {
    /// All changes from revision `from` on.
    pub async fn history(&self, from: u64) -> Result<Vec<Change>> {
        let [start, end, last] = ["/", "0", "/history"].map(|key| BASE64_STANDARD.encode(key));
        // A write of our own marks the end.
        let put = self.etcd.call("put", json!({"key": last})).await?;
        let until = number(&put["header"]["revision"])?;
        let watch = json!({"create_request": {"key": start, "range_end": end, "start_revision": from.max(1)}});
        let post = http::client().post(format!("{}/v3/watch", self.etcd.url()));
        let mut response = post.body(watch.to_string()).send().await?.error_for_status()?;

        let (mut changes, mut line) = (Vec::<Change>::new(), Vec::new());
        while changes.last().is_none_or(|change| change.revision < until) {
            let chunk = response.chunk().await?.context("etcd ended the watch")?;
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if part.ends_with(b"\n") {
                    let reply: Value = serde_json::from_slice(&std::mem::take(&mut line))?;
                    for event in reply["result"]["events"].as_array().into_iter().flatten() {
                        changes.push(change(&event["kv"])?);
                    }
                }
            }
        }
        Ok(changes)
    }
}

fn change(entry: &Value) -> Result<Change> {
    let bytes = |field: &str| BASE64_STANDARD.decode(entry[field].as_str().unwrap_or_default());
    Ok(Change {
        revision: number(&entry["mod_revision"])?,
        key: String::from_utf8(bytes("key")?)?.trim_start_matches("/registry/").into(),
        object: serde_json::from_slice(&bytes("value")?).unwrap_or_default(),
    })
}

fn number(value: &Value) -> Result<u64> {
    Ok(value.as_str().context("etcd writes its numbers as text")?.parse()?)
}
