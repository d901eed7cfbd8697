//! A real Prometheus, and a scrape target whose metrics a test writes.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::http::Response;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::until_healthy;
use crate::process::{Port, Process, Task, blocking, scratch};
use crate::{http, tools, wait_until};

pub struct Prometheus {
    _process: Process,
    port: Port,
    exposed: Arc<Mutex<String>>,
    _target: Task,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts a Prometheus that scrapes only what [`Self::expose`] is given.
    pub async fn start() -> Self {
        Self::scraping(&[], None).await
    }

    /// Starts one that also scrapes these targets, each under a job's name, and evaluates `rules`.
    pub async fn scraping(targets: &[(&str, SocketAddr)], rules: Option<&Path>) -> Self {
        let exposed = Arc::new(Mutex::new(String::new()));
        let served = Arc::clone(&exposed);
        let (own, _target) = http::serve(move |_| {
            let text = served.lock().expect("no panic under the lock").clone();
            async { Some(Response::new(text.into())) }
        })
        .await;

        let targets: Vec<_> = (targets.iter().chain([&("testbed", own)]))
            .map(|(job, address)| json!({"targets": [address.to_string()], "labels": {"job": job}}))
            .collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": Vec::from_iter(rules),
            "scrape_configs": [{"job_name": "all", "static_configs": targets}],
        });
        let (directory, port) = (scratch(), Port::reserve());
        std::fs::write(directory.path().join("prometheus.yml"), config.to_string())
            .expect("the scratch directory is writable");
        let command = blocking(|| tools::PROMETHEUS.command("prometheus")).await;
        let mut command = command.expect("Prometheus installs");
        command
            .current_dir(directory.path())
            .arg(format!("--web.listen-address={}", port.address()));
        let mut process =
            Process::spawn(command, &directory.path().join("log")).expect("Prometheus runs");
        let ready = format!("http://{}/-/ready", port.address());
        until_healthy(&mut process, async || http::get(&ready).await.is_ok())
            .await
            .expect("Prometheus starts");
        Self { _process: process, port, exposed, _target, _directory: directory }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Serves these lines, such as `errors 3`, in place of the last, and waits for their scrape.
    pub async fn expose(&self, metrics: &str) {
        let stamp = fastrand::u32(..);
        *self.exposed.lock().expect("no panic under the lock") =
            format!("{}\ntestbed_stamp {stamp}\n", metrics.trim());
        self.wait_for_value("testbed_stamp", stamp.into()).await;
    }

    /// The values of an instant query's series. It panics if Prometheus refuses the query.
    pub async fn query(&self, query: &str) -> Vec<f64> {
        let url =
            reqwest::Url::parse_with_params(&(self.url() + "/api/v1/query"), [("query", query)]);
        let reply = http::get(url.expect("a valid URL").as_str()).await;
        let reply = reply.unwrap_or_else(|error| panic!("{query}: {error}"));
        let reply: Value = serde_json::from_str(&reply).expect("Prometheus answers in JSON");
        (reply["data"]["result"].as_array().into_iter().flatten())
            .filter_map(|series| series["value"][1].as_str()?.parse().ok())
            .collect()
    }

    /// Waits until the query gives one series, with this value.
    pub async fn wait_for_value(&self, query: &str, value: f64) {
        wait_until(&format!("{query} to be {value}"), async || self.query(query).await == [value])
            .await;
    }
}
