//! Wires the controller together: serve, campaign, lead, resign.

use anyhow::Context as _;
use osupgrade_api::{Duration, OSNode, OSUpgrade, OSUpgradeProgress};
use osupgrade_observe::gate::Prometheus;
use osupgrade_service::{Flags, Readiness, connect, require_crd, serve, shutdown_token};
use prometheus_client::registry::Registry;
use url::Url;

use crate::leader::Election;
use crate::metrics::Metrics;
use crate::reconcile::{Context, lead};
use crate::webhook::Webhook;

/// Rolls each OSUpgrade out over the cluster's nodes, within its budget
#[derive(Debug, clap::Parser)]
#[command(name = "osupgrade-controller", version)]
pub struct Options {
    #[command(flatten)]
    pub service: Flags,

    /// The Prometheus that evaluates gates and checks, such as http://prometheus.monitoring:9090
    #[arg(long, value_name = "URL", value_parser = http_url)]
    prometheus_url: Option<Url>,

    /// A Secret in the controller's namespace, with token, username and password, or headers for
    /// Prometheus
    #[arg(long, value_name = "NAME", requires = "prometheus_url")]
    prometheus_secret: Option<String>,

    /// A Secret in --namespace. The URL in its key "url" is told when a rollout starts, needs
    /// approval, halts or completes
    #[arg(long, value_name = "NAME")]
    webhook_secret: Option<String>,

    /// The node that this replica runs on, which is upgraded last in its group
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,

    /// How long after the leader's last sign of life another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    lease_duration: Duration,
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = text.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL that starts with http:// or https://")
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    Some(text.parse()?)
        .filter(|duration| allowed.contains(duration))
        .ok_or("expected 1s to 1h".into())
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    // The error does not repeat the value, which may be the URL itself.
    anyhow::ensure!(
        !options.webhook_secret.as_ref().is_some_and(|name| name.is_empty() || name.contains('/')),
        "--webhook-secret takes the name of a Secret, whose key url holds the webhook's URL"
    );
    let stop = shutdown_token()?;
    let (mut registry, readiness) = (Registry::default(), Readiness::default());
    let metrics = Metrics::register(&mut registry);
    serve(options.service.listen, registry, readiness.clone()).await?;

    let client = connect(&options.service).await?;
    let http = osupgrade_fetch::Client::new(&Default::default()).context("cannot set up HTTP")?;
    let identity = identity();
    let mut election =
        Election::new(client.clone(), identity.clone(), options.lease_duration.get());
    let webhook = options.webhook_secret.map(|secret| {
        Webhook::start(client.clone(), http.clone(), secret, metrics.webhook_failures.clone())
    });
    let prometheus =
        Prometheus { url: options.prometheus_url, secret: options.prometheus_secret, http };
    let context =
        Context { client, identity, own_node: options.node_name, prometheus, metrics, webhook };

    let work = async {
        require_crd::<OSUpgrade>(&context.client).await?;
        require_crd::<OSUpgradeProgress>(&context.client).await?;
        require_crd::<OSNode>(&context.client).await?;
        readiness.set(true);
        loop {
            serve_a_term(&context, &mut election).await;
        }
    };
    let ended: Option<anyhow::Result<()>> = stop.run_until_cancelled(work).await;
    if context.metrics.leader.get() == 1 {
        election.resign().await;
    }
    ended.unwrap_or(Ok(()))
}

/// Losing the lease ends no process: while the API server is away, a restart would only add the
/// kubelet's backoff to the outage.
async fn serve_a_term(context: &Context, election: &mut Election) {
    election.win().await;
    tracing::info!(identity = context.identity, "leading");
    context.metrics.leader.set(1);
    tokio::select! {
        () = election.keep() => tracing::warn!("lost the lease; standing by"),
        never = lead(context) => match never {},
    }
    context.metrics.leader.set(0);
    context.metrics.upgrades.lock().clear();
}

/// The pod's name, and something that tells this process from an earlier one in the same pod.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "osupgrade-controller".into());
    format!("{host}_{:08x}", fastrand::u32(..))
}
