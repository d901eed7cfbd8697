//! Requests to the cluster, and the objects that commands work on.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Config, ResourceExt};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress, label};

use crate::connection::Connection;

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
    request_timeout: Duration,
}

impl Cluster {
    pub(crate) async fn connect(connection: &Connection) -> Result<Self> {
        Self::connect_with(connection, |_| {}).await
    }

    /// Applies the request timeout to the connection itself, so that it also covers requests that
    /// do not go through [`Self::call`]. A watch cannot use this, as it is silent for long.
    pub(crate) async fn connect_without_watches(connection: &Connection) -> Result<Self> {
        Self::connect_with(connection, |config| {
            config.read_timeout = Some(connection.request_timeout);
            config.reset_reader_on_write = true;
        })
        .await
    }

    async fn connect_with(
        connection: &Connection,
        adjust: impl FnOnce(&mut Config),
    ) -> Result<Self> {
        let mut config = connection.config().await.context("cannot use the kubeconfig")?;
        adjust(&mut config);
        let client = Client::try_from(config).map_err(explain)?;
        Ok(Self {
            upgrades: Api::all(client.clone()),
            client,
            request_timeout: connection.request_timeout,
        })
    }

    /// One request, with the request timeout and an error for people.
    pub(crate) async fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        match tokio::time::timeout(self.request_timeout, request).await {
            Ok(answer) => answer.map_err(explain),
            Err(_) => bail!("the API server did not answer within {:?}", self.request_timeout),
        }
    }

    /// Every OSUpgrade, not yet decoded, so that one which cannot be does not hide the others.
    pub(crate) async fn stored_upgrades(&self) -> Result<Vec<DynamicObject>> {
        let api = Api::all_with(self.client.clone(), &ApiResource::erase::<OSUpgrade>(&()));
        Ok(self.call(api.list(&ListParams::default())).await?.items)
    }

    pub(crate) async fn upgrade(&self, which: &Which) -> Result<OSUpgrade> {
        let all = self.stored_upgrades().await?;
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
        decode(&all[index])
    }

    pub(crate) async fn progresses(&self, upgrade: &OSUpgrade) -> Result<Vec<OSUpgradeProgress>> {
        let params = ListParams::default().labels(&progress_selector(upgrade));
        let mut progresses: Vec<OSUpgradeProgress> =
            self.call(Api::all(self.client.clone()).list(&params)).await?.items;
        progresses.retain(|progress| progress.spec.source_ref.name == upgrade.name_any());
        Ok(progresses)
    }
}

/// Selects the upgrade's OSUpgradeProgresses. A name that is too long for a label's value is
/// shortened in the label, so then this selects those of every upgrade, and the caller must filter.
pub(crate) fn progress_selector(upgrade: &OSUpgrade) -> String {
    match upgrade.name_any() {
        name if name.len() <= 63 => format!("{}={name}", label::UPGRADE),
        _ => label::UPGRADE.to_owned(),
    }
}

/// The error names the field that cannot be read.
pub(crate) fn decode(stored: &DynamicObject) -> Result<OSUpgrade> {
    serde_path_to_error::deserialize(serde_json::to_value(stored)?).map_err(|error| {
        let name = stored.name_any();
        anyhow!("cannot read the OSUpgrade {name}: {error}; fix that with `kubectl edit osupgrade {name}`, or use a later plugin")
    })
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
