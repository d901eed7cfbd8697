//! etcd, and the quick way to empty a cluster: delete its keys, finalizers or not.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Setup;
use crate::process::{Port, Process, blocking};
use crate::{http, tools};

/// etcd's limit on the operations in one transaction.
const MAX_OPERATIONS: usize = 128;

pub(super) struct Etcd {
    port: Port,
    _peer_port: Port,
    _process: Process,
}

impl Etcd {
    pub(super) async fn start(directory: &Path, setup: Setup) -> Result<Self> {
        let (port, _peer_port) = (Port::reserve(), Port::reserve());
        let [url, peer] = [&port, &_peer_port].map(|port| format!("http://{}", port.address()));
        let mut command = blocking(move || program(setup)).await?;
        command.env_clear().current_dir(directory).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--logger=zap",
            "--log-level=warn",
            &format!("--listen-client-urls={url}"),
            &format!("--advertise-client-urls={url}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
        ]);
        let mut process = Process::spawn(command, &directory.join("etcd.log"))?;
        let health = format!("{url}/health");
        super::until_healthy(&mut process, async || http::get(&health).await.is_ok()).await?;
        Ok(Self { port, _peer_port, _process: process })
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// The key of every object, but for those that the control plane keeps for itself.
    pub(super) async fn keys(&self) -> Result<BTreeSet<String>> {
        let [key, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let found = self.call("range", json!({"key": key, "range_end": end, "keys_only": true}));
        let mut keys = BTreeSet::new();
        for entry in found.await?["kvs"].as_array().into_iter().flatten() {
            let key = BASE64_STANDARD.decode(entry["key"].as_str().unwrap_or_default())?;
            keys.insert(String::from_utf8(key)?);
        }
        keys.retain(|key| !key.starts_with("/registry/leases/kube-system/"));
        Ok(keys)
    }

    pub(super) async fn delete(&self, keys: &[&String]) -> Result<()> {
        for batch in keys.chunks(MAX_OPERATIONS) {
            let deletions: Vec<_> = (batch.iter())
                .map(|key| json!({"request_delete_range": {"key": BASE64_STANDARD.encode(key)}}))
                .collect();
            self.call("txn", json!({"success": deletions})).await?;
        }
        Ok(())
    }

    pub(super) async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let post = http::client().post(format!("{}/v3/kv/{method}", self.url()));
        let response = post.body(request.to_string()).send().await?.error_for_status()?;
        Ok(serde_json::from_slice(&response.bytes().await?)?)
    }
}

/// With conda-forge's etcd 3.4, the API server cannot answer a consistent list from its cache, and
/// reads every pod to find those of one node. Kubernetes 1.32 itself comes with 3.5.16.
fn program(setup: Setup) -> Result<Command> {
    if setup != Setup::Large {
        return tools::ETCD.command("etcd");
    }
    let mut etcd = tools::Debian::unpack_from("trixie", "etcd-server")?.command("usr/bin/etcd");
    etcd.arg(format!("--quota-backend-bytes={}", 8_u64 << 30));
    Ok(etcd)
}
