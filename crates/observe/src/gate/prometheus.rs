//! Asks Prometheus about a gate's query.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use osupgrade_planner::snapshot::PromQuery;
use osupgrade_service::deadline;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

use super::credentials::PrometheusCredentials;

const TIMEOUT: Duration = Duration::from_secs(5);
const LIMIT: usize = 4 << 20;
/// How much of Prometheus's complaint goes into a status.
const ERROR_LIMIT: usize = 300;
/// At how many instants, at most, a gate's `for` is sampled.
const STEPS: u64 = 240;

#[derive(Clone)]
pub struct Prometheus {
    pub url: Option<Url>,
    /// The name of the Secret with its credentials.
    pub secret: Option<String>,
    pub http: osupgrade_fetch::Client,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success {
        data: Matrix,
        #[serde(default)]
        warnings: Vec<String>,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    #[serde(default)]
    values: Vec<(f64, IgnoredAny)>,
}

impl Prometheus {
    /// Asks for the whole span at once, so that a new leader need not wait it out again.
    pub async fn holds(
        &self,
        client: &Client,
        query: &PromQuery,
        now: Timestamp,
    ) -> Result<bool, String> {
        let mut url = self.url.clone().ok_or("the controller has no --prometheus-url")?;
        let span = query.span.get().as_secs();
        let step = span.div_ceil(STEPS).max(1);
        let steps = span.div_ceil(step);
        let end = now.as_millisecond() as f64 / 1000.0;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1", "query_range"]);
        }
        url.query_pairs_mut()
            .append_pair("query", &query.promql)
            .append_pair("start", &format!("{:.3}", end - (steps * step) as f64))
            .append_pair("end", &format!("{end:.3}"))
            .append_pair("step", &step.to_string());

        let credentials = self.credentials(client).await?;
        let PrometheusCredentials { login, headers } = &credentials;
        let reply = self.http.answer(url.as_str(), LIMIT, login.as_ref(), headers.clone());
        let reply = tokio::time::timeout(TIMEOUT, reply).await;
        let reply = reply.map_err(|_| format!("Prometheus did not answer within {TIMEOUT:?}"))?;
        let (status, body) = reply.map_err(|error| error.to_string())?;
        if matches!(status.as_u16(), 401 | 403) {
            return Err(match &self.secret {
                Some(name) => format!("Prometheus answered {status} to what the Secret {name} has"),
                None => {
                    format!("Prometheus answered {status}; give the controller --prometheus-secret")
                }
            });
        }
        has_held(&body, steps, &credentials)
            .ok_or_else(|| format!("--prometheus-url answered {status}, and not as Prometheus"))?
    }

    /// They are read for each query, so that a new token is used at once.
    async fn credentials(&self, client: &Client) -> Result<PrometheusCredentials, String> {
        let Some(name) = &self.secret else { return Ok(PrometheusCredentials::default()) };
        let origin = format!("the Secret {}/{name}", client.default_namespace());
        let secret = deadline(Api::<Secret>::default_namespaced(client.clone()).get(name)).await;
        let secret = secret.map_err(|error| format!("cannot read {origin}: {error}"))?;
        PrometheusCredentials::from_secret(secret)
            .map_err(|why| format!("cannot use {origin}: {why}"))
    }
}

/// Whether the reply has a sample at both ends of each of so many steps. `None` if it is no reply.
fn has_held(body: &[u8], steps: u64, sent: &PrometheusCredentials) -> Option<Result<bool, String>> {
    let quote = |text: &str| sent.redact(text).chars().take(ERROR_LIMIT).collect::<String>();
    Some(match serde_json::from_slice(body).ok()? {
        Reply::Error { error } => Err(quote(&error)),
        // Thanos and Mimir warn when a store is down. What is missing may be the firing alert.
        Reply::Success { warnings, .. } if !warnings.is_empty() => {
            Err(format!("the answer may be partial: {}", quote(&warnings[0])))
        }
        Reply::Success { data, .. } => {
            let samples = data.result.iter().flat_map(|series| &series.values);
            let instants: HashSet<u64> = samples.map(|(instant, _)| instant.to_bits()).collect();
            Ok(instants.len() as u64 > steps)
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_with_warnings_does_not_pass() {
        let data =
            json!({"resultType": "matrix", "result": [{"metric": {}, "values": [[1.0, "1"]]}]});
        let judge = |key: &str| {
            let reply = json!({"status": "success", "data": data, key: ["store 2 is down"]});
            has_held(reply.to_string().as_bytes(), 0, &PrometheusCredentials::default()).unwrap()
        };
        assert_eq!(judge("infos"), Ok(true));
        assert_eq!(judge("warnings"), Err("the answer may be partial: store 2 is down".into()));
    }
}
