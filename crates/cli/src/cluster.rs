//! The connection to the cluster, and the objects that commands work on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress, label};

const DEADLINE: Duration = Duration::from_secs(30);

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
    impersonate: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Which {
    /// The OSUpgrade [default: the only one]
    #[arg(value_parser = name)]
    pub name: Option<String>,
}

/// Takes `fleet`, and `osupgrade/fleet` as kubectl prints it.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    let name = match text.split_once('/') {
        Some((kind, name)) if kind.to_ascii_lowercase().starts_with("osu") => name,
        _ => text,
    };
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    match name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        true => Ok(name.to_owned()),
        false => Err("a name has only lower-case letters, digits, `-` and `.`"),
    }
}

pub(crate) struct Cluster {
    pub client: Client,
    pub upgrades: Api<OSUpgrade>,
}

impl Cluster {
    pub(crate) async fn connect(connection: &Connection) -> Result<Self> {
        let mut config = connection.config().await.context("cannot use the kubeconfig")?;
        config.default_namespace.clone_from(&connection.namespace);
        if let Some(user) = &connection.impersonate {
            config.auth_info.impersonate = Some(user.clone());
        }
        let client = Client::try_from(config).map_err(explain)?;
        Ok(Self { upgrades: Api::all(client.clone()), client })
    }

    pub(crate) async fn upgrade(&self, which: &Which) -> Result<OSUpgrade> {
        let mut all = call(self.upgrades.list(&ListParams::default())).await?.items;
        let names: Vec<_> = all.iter().map(ResourceExt::name_any).collect();
        let listed = names.join(", ");
        let index = match (&which.name, names.len()) {
            (_, 0) => bail!("the cluster has no OSUpgrade; `kubectl osupgrade start` makes one"),
            (None, 1) => 0,
            (None, _) => bail!("name one of the OSUpgrades: {listed}"),
            (Some(name), _) => names
                .iter()
                .position(|found| found == name)
                .with_context(|| format!("there is no OSUpgrade {name}, only {listed}"))?,
        };
        Ok(all.swap_remove(index))
    }

    pub(crate) async fn children(&self, upgrade: &OSUpgrade) -> Result<Vec<OSUpgradeProgress>> {
        let params = ListParams::default().labels(&children_selector(upgrade));
        let mut children: Vec<OSUpgradeProgress> =
            call(Api::all(self.client.clone()).list(&params)).await?.items;
        children.retain(|child| child.spec.source_ref.name == upgrade.name_any());
        Ok(children)
    }
}

/// The label's value is shortened for a long name, so there the caller must filter further.
pub(crate) fn children_selector(upgrade: &OSUpgrade) -> String {
    match upgrade.name_any() {
        name if name.len() <= 63 => format!("{}={name}", label::UPGRADE),
        _ => label::UPGRADE.to_owned(),
    }
}

impl Connection {
    async fn config(&self) -> Result<Config> {
        let kubeconfig = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path),
            (None, Some(_)) => Kubeconfig::read(),
            (None, None) => return Config::infer().await.map_err(|error| anyhow!("{error}")),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = async { Config::from_custom_kubeconfig(kubeconfig?, &options).await };
        config.await.map_err(|error| anyhow!("{error}"))
    }
}

/// One request, with a deadline and an error for people.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(answer) => answer.map_err(explain),
        Err(_) => bail!("the API server did not answer within {DEADLINE:?}"),
    }
}

fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        // A missing object is named in the details; a missing kind is not.
        kube::Error::Api(status)
            if status.code == 404 && status.details.as_ref().is_none_or(|d| d.name.is_empty()) =>
        {
            anyhow!("osupgrade is not installed in this cluster; install its Helm chart")
        }
        kube::Error::Api(status) => anyhow!("{}", status.message),
        error @ (kube::Error::Service(_) | kube::Error::HyperError(_)) => {
            anyhow!("cannot reach the API server: {}", anyhow!(error).root_cause())
        }
        error => anyhow!("{error}"),
    }
}
