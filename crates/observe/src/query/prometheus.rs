//! Evaluates gates.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_planner::snapshot::PromQuery;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(5);
const LIMIT: usize = 4 << 20;
/// How much of Prometheus's complaint goes into a status.
const ERROR_LIMIT: usize = 300;
/// At how many instants, at most, a gate's `for` is sampled.
const STEPS: u64 = 240;

#[derive(Clone)]
pub struct Prometheus {
    pub url: Option<Url>,
    pub http: osupgrade_fetch::Client,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success { data: Matrix },
    Error { error: String },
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
    pub async fn holds(&self, query: &PromQuery, now: Timestamp) -> Result<bool, String> {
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

        let reply = tokio::time::timeout(TIMEOUT, self.http.answer(url.as_str(), LIMIT)).await;
        let reply = reply.map_err(|_| format!("Prometheus did not answer within {TIMEOUT:?}"))?;
        let (status, body) = reply.map_err(|error| error.to_string())?;
        let data = match serde_json::from_slice(&body) {
            Ok(Reply::Success { data }) => data,
            Ok(Reply::Error { error }) => return Err(error.chars().take(ERROR_LIMIT).collect()),
            Err(_) => {
                return Err(format!("--prometheus-url answered {status}, and not as Prometheus"));
            }
        };
        let samples = data.result.iter().flat_map(|series| &series.values);
        let instants: HashSet<u64> = samples.map(|(instant, _)| instant.to_bits()).collect();
        Ok(instants.len() as u64 > steps)
    }
}
