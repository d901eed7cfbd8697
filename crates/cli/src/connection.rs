//! Finds the API server, and who to be there, by the rules that kubectl follows.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Where the operator is installed; `plan` reads a catalog's ConfigMap or Secret there
    #[arg(short, long, global = true, value_name = "NAME", default_value = "osupgrade-system")]
    namespace: String,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; can be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    as_groups: Vec<String>,
    /// How long to wait for the answer to one request, as 5 or 1m; 0 waits for ever
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = timeout)]
    pub request_timeout: Duration,
}

/// A year. `Duration::MAX` would overflow when the HTTP client adds it to the time.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A bare number is seconds, and zero is no limit.
fn timeout(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let duration = text.parse().ok().map(Duration::from_secs).or_else(with_unit);
    let duration = duration.ok_or("expected seconds or a duration, as 5, 30s or 2m")?;
    Ok(if duration.is_zero() { NO_LIMIT } else { duration.min(NO_LIMIT) })
}

impl Connection {
    pub(crate) async fn config(&self) -> Result<Config> {
        let files = self.kubeconfig_files();
        let kubeconfig = merge(&files, self.kubeconfig.is_some())?;
        let mut config = match self.context.as_ref().or(kubeconfig.current_context.as_ref()) {
            Some(context) => from_context(&kubeconfig, context).await?,
            None => Config::incluster().ok().with_context(|| {
                let files = Vec::from_iter(files.iter().map(|file| file.display().to_string()));
                format!(
                    "found no current context in {}; set KUBECONFIG, or give --context",
                    files.join(", ")
                )
            })?,
        };
        config.default_namespace.clone_from(&self.namespace);
        let identity = &mut config.auth_info;
        identity.impersonate = self.as_user.clone().or(identity.impersonate.take());
        if !self.as_groups.is_empty() {
            ensure!(identity.impersonate.is_some(), "--as-group needs a user too; give --as");
            identity.impersonate_groups = Some(self.as_groups.clone());
        }
        Ok(config)
    }

    fn kubeconfig_files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => {
                Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")))
            }
        }
    }
}

/// The first file to set a value wins. A file that does not exist is skipped, unless `must_exist`.
fn merge(files: &[PathBuf], must_exist: bool) -> Result<Kubeconfig> {
    let mut merged = Kubeconfig::default();
    // A file that we may not look at is read anyway, so that the user hears why it cannot be.
    for file in files.iter().filter(|file| must_exist || file.try_exists().unwrap_or(true)) {
        let mut next = Kubeconfig::read_from(file)
            .map_err(first_line)
            .with_context(|| file.display().to_string())?;
        // kubectl writes an empty name when no context is current.
        next.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(next)?;
    }
    Ok(merged)
}

/// The lines after the first quote the file, which has tokens and keys in it.
fn first_line(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

async fn from_context(kubeconfig: &Kubeconfig, name: &str) -> Result<Config> {
    let options = KubeConfigOptions { context: Some(name.to_owned()), ..Default::default() };
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await.map_err(first_line)?;

    // kube has taken the cluster's proxy-url or else HTTPS_PROXY, and applied NO_PROXY to either.
    let server = config.cluster_url.host().unwrap_or_default();
    let from_environment = config.proxy_url.as_ref().map(ToString::to_string);
    let proxy = choose_proxy(proxy_url(kubeconfig, name), from_environment, server);
    config.proxy_url =
        proxy.map(|url| url.parse()).transpose().context("the proxy is not a URL")?;
    Ok(config)
}

fn proxy_url(kubeconfig: &Kubeconfig, context: &str) -> Option<String> {
    let context =
        kubeconfig.contexts.iter().find(|named| named.name == context)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone().filter(|url| !url.is_empty())
}

/// A kubeconfig's `proxy-url` always applies. The environment's proxy is never used for loopback,
/// where kind and SSH tunnels put the API server, and may leave out its `http://`.
fn choose_proxy(
    configured: Option<String>,
    from_environment: Option<String>,
    server: &str,
) -> Option<String> {
    let address = server.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_loopback = server == "localhost" || address.is_ok_and(|address| address.is_loopback());
    let with_scheme = |url: String| if url.contains("://") { url } else { format!("http://{url}") };
    configured.or(from_environment.filter(|_| !is_loopback).map(with_scheme))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_is_not_for_loopback_but_a_configured_one_is() {
        for (configured, server, expected) in [
            (None, "api.example.com", Some("http://proxy.example.com:3128")),
            (None, "localhost", None),
            (None, "127.0.0.53", None),
            (None, "[::1]", None),
            (Some("socks5://bastion:1080"), "127.0.0.1", Some("socks5://bastion:1080")),
        ] {
            let from_environment = Some("proxy.example.com:3128".to_owned());
            let chosen = choose_proxy(configured.map(String::from), from_environment, server);
            assert_eq!(chosen.as_deref(), expected, "{server}");
        }
    }

    #[test]
    fn a_request_timeout_reads_as_it_does_to_kubectl() {
        let seconds = |seconds| Ok(Duration::from_secs(seconds));
        assert_eq!(["5", "1m30s"].map(timeout), [seconds(5), seconds(90)]);
        assert_eq!(["0", "0s"].map(timeout), [Ok(NO_LIMIT); 2]);
        assert!(timeout("-1s").is_err() && timeout("soon").is_err());
    }
}
