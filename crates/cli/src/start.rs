//! `start`: a new OSUpgrade, or a new target for one that exists.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::api::PostParams;
use osupgrade_api::{Amount, CatalogSource, ConfigMapRef, LabelSelector, OSUpgrade, OSUpgradeSpec};
use osupgrade_catalog::{Catalog, Version};
use serde_json::{Map, Value, json};

use crate::cluster::{self, Cluster, call};
use crate::edit::{Change, MANAGER, report};
use crate::output::{Output, warn};
use crate::{files, selector, status};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub(crate) struct Args {
    /// The OSUpgrade to create or change
    #[arg(value_parser = cluster::name)]
    name: String,
    /// The version that the nodes should run
    #[arg(long, value_name = "VERSION", group = "target")]
    to: Option<Version>,
    /// Follow this channel of the catalog instead
    #[arg(long, value_name = "NAME", group = "target")]
    channel: Option<String>,
    /// The catalog: a file, an http(s) URL, or configmap/NAME. A new OSUpgrade needs one
    #[arg(long, value_name = "SOURCE")]
    catalog: Option<String>,
    /// Which nodes to upgrade, by label [default: all]
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<LabelSelector>,
    /// How many nodes may be out of service at once, as 2 or 10% [default: 1]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    max_unavailable: Option<Amount>,
    /// Accept a risk that the catalog names; can be repeated
    #[arg(long, value_name = "NAME")]
    accept_risk: Vec<String>,
    /// Have the API server check the change, and keep nothing
    #[arg(long)]
    dry_run: bool,
    /// Then watch until the rollout has completed or halted
    #[arg(short, long, conflicts_with = "dry_run")]
    watch: bool,
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    let existing = call(cluster.upgrades.get_opt(&args.name)).await?;
    ensure!(
        existing.is_some() || args.catalog.is_some(),
        "there is no OSUpgrade {} yet; give --catalog to create it",
        args.name
    );
    let before = existing.as_ref().map(|upgrade| upgrade.spec.clone()).unwrap_or_default();
    let spec = args.applied_to(before.clone())?;
    check_inline_catalog(&spec)?;
    let aim = match &args.to {
        Some(version) => format!("rolls out {version}"),
        None => format!("follows channel {}", spec.channel),
    };
    let upgrade = match existing {
        Some(upgrade) => {
            let change = Change { spec: difference(&json!(before), &json!(spec)), outcome: aim };
            change.send(cluster, &upgrade, args.dry_run, output).await?
        }
        None => {
            let params = PostParams { dry_run: args.dry_run, field_manager: Some(MANAGER.into()) };
            let new = OSUpgrade::new(&args.name, spec);
            let upgrade = call(cluster.upgrades.create(&params, &new)).await?;
            report(&upgrade, &format!("created; it {aim}"), args.dry_run, output)?;
            upgrade
        }
    };
    if args.watch {
        status::watch(cluster, upgrade, &status::Watch::default(), output).await?;
    }
    Ok(())
}

impl Args {
    fn applied_to(&self, mut spec: OSUpgradeSpec) -> Result<OSUpgradeSpec> {
        spec.desired_version = self.to.clone().map(String::from).unwrap_or_default();
        spec.channel = self.channel.clone().unwrap_or_default();
        // Leave to downgrade was given for one rollback, not for good.
        if spec.allow_downgrade_to.parse().ok() != self.to {
            spec.allow_downgrade_to.clear();
        }
        if let Some(source) = &self.catalog {
            spec.catalog = catalog_source(source, spec.catalog)?;
        }
        spec.node_selector = self.selector.clone().or(spec.node_selector);
        spec.rollout.max_unavailable = self.max_unavailable.unwrap_or(spec.rollout.max_unavailable);
        for risk in &self.accept_risk {
            if !spec.accept_risks.contains(risk) {
                spec.accept_risks.push(risk.clone());
            }
        }
        Ok(spec)
    }
}

fn catalog_source(text: &str, old: CatalogSource) -> Result<CatalogSource> {
    let mut new = CatalogSource { refresh_interval: old.refresh_interval, ..Default::default() };
    if text.contains("://") {
        // The Secret was meant for the old server.
        let server = |url: &str| url.split('/').take(3).collect::<Vec<_>>().join("/");
        new.secret_ref = old.secret_ref.filter(|_| server(&old.url) == server(text));
        new.url = text.to_owned();
    } else if let Some(name) = text.strip_prefix("configmap/") {
        let same = old.config_map_ref.filter(|old| old.name == name);
        new.config_map_ref =
            same.or(Some(ConfigMapRef { name: name.into(), ..Default::default() }));
    } else {
        new.inline = files::read_text(Path::new(text))?;
        ensure!(!new.inline.is_empty(), "{text} is empty");
    }
    Ok(new)
}

/// A mistyped version is cheaper to catch here than after it has replaced the target.
pub(crate) fn check_inline_catalog(spec: &OSUpgradeSpec) -> Result<()> {
    if spec.catalog.inline.is_empty() {
        return Ok(());
    }
    let catalog = Catalog::parse(&spec.catalog.inline).context("the catalog is not valid")?;
    catalog.warnings().iter().for_each(|warning| warn(format!("catalog: {warning}")));
    let version = match spec.desired_version.parse() {
        Ok(version) => version,
        Err(_) => catalog.channel(&spec.channel)?.clone(),
    };
    Ok(catalog.check_version(&version)?)
}

/// The merge patch from one value to another. It leaves alone the fields of later releases.
fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else { return after.clone() };
    let changed = old.keys().chain(new.keys()).filter(|key| before[key] != after[key]);
    Map::from_iter(changed.map(|key| (key.clone(), difference(&before[key], &after[key])))).into()
}

fn amount(text: &str) -> Result<Amount, &'static str> {
    let value = text.parse::<u32>().map_or_else(|_| json!(text), |number| json!(number));
    serde_json::from_value(value).map_err(|_| "expected a number or a percentage, as 2 or 10%")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn patch(spec: &str, flags: &str) -> Value {
        let words = ["kubectl-osupgrade", "start", "fleet"].into_iter().chain(flags.split(' '));
        let crate::Command::Start(args) = crate::Cli::parse_from(words).command else { panic!() };
        let before: OSUpgradeSpec = serde_saphyr::from_str(spec).unwrap();
        difference(&json!(before), &json!(args.applied_to(before.clone()).unwrap()))
    }

    #[test]
    fn only_what_the_flags_name_is_patched() {
        let spec = "{channel: stable, allowDowngradeTo: v1, catalog: {inline: x}, priority: 3}";
        assert_eq!(
            patch(spec, "--to v3 --catalog configmap/os --max-unavailable 20%"),
            json!({
                "desiredVersion": "v3",
                "channel": null,
                "allowDowngradeTo": null,
                "catalog": {"inline": null, "configMapRef": {"name": "os", "key": "catalog.yaml"}},
                "rollout": {"maxUnavailable": "20%"},
            })
        );
    }

    #[test]
    fn a_secret_is_not_carried_over_to_another_server() {
        let spec = "{channel: a, catalog: {url: 'https://example.com/a', secretRef: {name: s}}}";
        let to = |url| patch(spec, &format!("--channel a --catalog {url}"))["catalog"].clone();
        assert_eq!(to("https://example.com/b"), json!({"url": "https://example.com/b"}));
        assert_eq!(
            to("https://example.org"),
            json!({"url": "https://example.org", "secretRef": null})
        );
    }
}
