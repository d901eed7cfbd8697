//! `start`: a new OSUpgrade, or a new target for one that exists.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::PostParams;
use osupgrade_api::{
    Amount, CatalogSource, ConfigMapRef, LabelSelector, OSUpgrade, OSUpgradeSpec, Urgent,
};
use osupgrade_catalog::{Catalog, Version, is_plain_http, parse_url};
use osupgrade_service::merge_patch::difference;
use serde_json::json;
use url::Url;

use crate::cluster::{self, Cluster};
use crate::edit::{Change, DryRun, DryRunFlag, MANAGER, report};
use crate::output::{Output, warn};
use crate::urgent::{self, UrgentFlag};
use crate::{edit, files, handover, selector, status};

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
    /// The catalog: a file, an https URL, or configmap/NAME. A new OSUpgrade needs one
    #[arg(long, value_name = "SOURCE")]
    catalog: Option<String>,
    /// Allow a catalog at a plain http:// URL, where anyone on the network path can choose the OS
    #[arg(long)]
    insecure_catalog: bool,
    /// Which nodes to upgrade, by label [default: all]
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<LabelSelector>,
    /// Of several OSUpgrades that select a node, the one with the highest priority has it [default: 0]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// How many nodes may be out of service at once, as 2 or 10% [default: 1]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    max_unavailable: Option<Amount>,
    /// Accept a risk that the catalog names; can be repeated
    #[arg(long, value_name = "NAME")]
    accept_risk: Vec<String>,
    #[command(flatten)]
    urgent: UrgentFlag,
    #[command(flatten)]
    dry_run: DryRunFlag,
    /// Then watch until the rollout has completed or halted
    #[arg(short, long, conflicts_with = "dry_run")]
    watch: bool,
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    let stored = cluster.stored_upgrades().await?;
    let existing = stored.iter().find(|upgrade| upgrade.name_any() == args.name);
    let existing = existing.map(cluster::decode).transpose()?;
    let dry_run = args.dry_run.mode;
    ensure!(
        existing.is_some() || args.catalog.is_some(),
        "there is no OSUpgrade {} yet; give --catalog to create it",
        args.name
    );
    let before = existing.as_ref().map(|upgrade| upgrade.spec.clone()).unwrap_or_default();
    let mut spec = args.applied_to(before.clone())?;
    spec.urgent = args.urgency(existing.as_ref(), &spec)?;
    check_inline_catalog(&spec)?;
    let handovers = handover::warnings(cluster, &stored, &args.name, &spec).await;
    let aim = match &args.to {
        Some(version) => format!("rolls out {version}"),
        None => format!("follows channel {}", spec.channel),
    } + &urgent::outcome(spec.urgent.as_ref());
    let upgrade = match existing {
        Some(upgrade) => {
            let change = Change { spec: difference(&json!(before), &json!(spec)), outcome: aim };
            change.send(cluster, &upgrade, dry_run, output).await?
        }
        None => {
            let mut upgrade = OSUpgrade::new(&args.name, spec);
            if dry_run != DryRun::Client {
                let params = PostParams {
                    dry_run: dry_run == DryRun::Server,
                    field_manager: Some(MANAGER.into()),
                };
                upgrade = cluster.call(cluster.upgrades.create(&params, &upgrade)).await?;
            }
            report(&upgrade, &format!("created; it {aim}"), dry_run, output)?;
            upgrade
        }
    };
    handovers.into_iter().for_each(warn);
    if args.watch {
        status::watch(cluster, upgrade, &status::Watch::default(), output).await?;
    }
    Ok(())
}

impl Args {
    fn applied_to(&self, mut spec: OSUpgradeSpec) -> Result<OSUpgradeSpec> {
        spec.desired_version = self.to.clone().map(String::from).unwrap_or_default();
        spec.channel = self.channel.clone().unwrap_or_default();
        // These were set for one rollback, and must not apply to a later target.
        spec.urgent.take_if(|urgent| urgent.version == spec.rollback_from);
        spec.rollback_from.clear();
        spec.skip_gates_on_rollback_to.clear();
        if spec.allow_downgrade_to.parse().ok() != self.to {
            spec.allow_downgrade_to.clear();
        }
        if let Some(source) = &self.catalog {
            spec.catalog = catalog_source(source, spec.catalog)?;
        }
        spec.catalog.insecure |= self.insecure_catalog;
        ensure!(
            spec.catalog.insecure
                || !Url::parse(&spec.catalog.url).is_ok_and(|url| is_plain_http(&url)),
            "the catalog is at a plain http:// URL, where anyone on the network path can choose the \
             nodes' OS; use https://, or give --insecure-catalog"
        );
        spec.node_selector = self.selector.clone().or(spec.node_selector);
        ensure!(
            spec.node_selector != Some(LabelSelector::default()),
            "{} has an empty nodeSelector, as an unset variable leaves it; choose nodes with -l, or \
             remove spec.nodeSelector to upgrade all",
            self.name
        );
        spec.priority = self.priority.unwrap_or(spec.priority);
        spec.rollout.max_unavailable = self.max_unavailable.unwrap_or(spec.rollout.max_unavailable);
        for risk in &self.accept_risk {
            if !spec.accept_risks.contains(risk) {
                spec.accept_risks.push(risk.clone());
            }
        }
        Ok(spec)
    }

    /// `spec.urgent` names a version. For a channel that is where the controller last found it.
    fn urgency(&self, existing: Option<&OSUpgrade>, new: &OSUpgradeSpec) -> Result<Option<Urgent>> {
        let same_channel = existing
            .filter(|old| old.spec.channel == new.channel && old.spec.catalog == new.catalog);
        let target = self.to.clone().or_else(|| edit::target(same_channel?).ok());
        ensure!(
            target.is_some() || self.urgent.reason.is_none(),
            "--urgent is for one version, and channel {} is not resolved yet; give --to, or start \
             without --urgent and then run this again",
            new.channel
        );
        Ok(match target {
            Some(target) => self.urgent.applied_to(new, &target),
            // The channel most likely still stands at the urgent version. If not, the field is inert.
            None => existing.filter(|old| old.spec.channel == new.channel).and(new.urgent.clone()),
        })
    }
}

fn catalog_source(text: &str, old: CatalogSource) -> Result<CatalogSource> {
    let mut new = CatalogSource {
        refresh_interval: old.refresh_interval,
        max_stale: old.max_stale,
        ..Default::default()
    };
    // A mistyped URL must not reach the message for a missing file, which would print its password.
    if text.contains("://") || (text.contains([':', '@', '?']) && !Path::new(text).exists()) {
        const EXPECTED: &str =
            "--catalog takes a file that exists, an https:// URL or configmap/NAME";
        ensure!(text.contains("://"), EXPECTED);
        let url = parse_url(text).context(EXPECTED)?;
        ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);
        // The Secret, and the consent to plain http, were meant for the old server.
        if parse_url(&old.url).is_ok_and(|old| old.origin() == url.origin()) {
            (new.secret_ref, new.insecure) = (old.secret_ref, old.insecure);
        }
        new.url = text.trim().to_owned();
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

/// Checks that an inline catalog has the target, before a mistyped version replaces a working one.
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

fn amount(text: &str) -> Result<Amount, &'static str> {
    let value = text.parse::<u32>().map_or_else(|_| json!(text), |number| json!(number));
    serde_json::from_value(value).map_err(|_| "expected a number or a percentage, as 2 or 10%")
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::Value;

    use super::*;

    fn parse(flags: &str) -> Args {
        let words = ["kubectl-osupgrade", "start", "fleet"].into_iter().chain(flags.split(' '));
        let crate::Command::Start(args) = crate::Cli::parse_from(words).command else { panic!() };
        args
    }

    fn try_patch(spec: &str, flags: &str) -> Result<Value> {
        let args = parse(flags);
        let before: OSUpgradeSpec = serde_saphyr::from_str(spec).unwrap();
        Ok(difference(&json!(before), &json!(args.applied_to(before.clone())?)))
    }

    fn patch(spec: &str, flags: &str) -> Value {
        try_patch(spec, flags).unwrap()
    }

    #[test]
    fn plain_http_needs_consent_for_each_server_but_loopback() {
        let consented = "catalog: {url: 'http://a.example/c', insecure: true}";
        for (spec, flags, is_allowed) in [
            ("catalog: {}", " --catalog HTTP://a.example/c", false),
            ("catalog: {}", " --catalog http://localhost.example/c", false),
            ("catalog: {}", " --catalog http://a.example/c --insecure-catalog", true),
            ("catalog: {}", " --catalog http://[::1]:8000/c", true),
            ("catalog: {url: 'http://a.example/c'}", "", false),
            ("catalog: {url: 'http://a.example/c'}", " --insecure-catalog", true),
            (consented, " --catalog http://a.example/other", true),
            (consented, " --catalog http://b.example/c", false),
        ] {
            assert_eq!(
                try_patch(spec, &format!("--to v2{flags}")).is_ok(),
                is_allowed,
                "{spec}{flags}"
            );
        }
    }

    #[test]
    fn a_stored_empty_selector_gets_no_new_target() {
        let spec = "{catalog: {}, nodeSelector: {matchLabels: {}}}";
        assert!(try_patch(spec, "--to v2").is_err());
        assert!(try_patch(spec, "--to v2 -l site=a").is_ok());
    }

    #[test]
    fn only_what_the_flags_name_is_patched() {
        let spec = "{channel: stable, allowDowngradeTo: v1, skipGatesOnRollbackTo: v1, rollbackFrom: v3, catalog: {inline: x}, priority: 3}";
        assert_eq!(
            patch(spec, "--to v3 --catalog configmap/os --max-unavailable 20%"),
            json!({
                "desiredVersion": "v3",
                "channel": null,
                "allowDowngradeTo": null,
                "skipGatesOnRollbackTo": null,
                "rollbackFrom": null,
                "catalog": {"inline": null, "configMapRef": {"name": "os", "key": "catalog.yaml"}},
                "rollout": {"maxUnavailable": "20%"},
            })
        );
    }

    #[test]
    fn the_urgency_of_a_rollback_does_not_pass_to_the_version_that_was_left() {
        let spec =
            "{desiredVersion: v2, rollbackFrom: v2, urgent: {version: v2, reason: x}, catalog: {}}";
        assert_eq!(patch(spec, "--to v2"), json!({"rollbackFrom": null, "urgent": null}));
    }

    #[test]
    fn urgency_is_for_one_version_even_on_a_channel() {
        let existing = "{metadata: {}, status: {version: {desired: v2}},
            spec: {channel: stable, catalog: {}, urgent: {version: v2, reason: old}}}";
        let existing: OSUpgrade = serde_saphyr::from_str(existing).unwrap();
        let urgency = |flags| {
            let args = parse(flags);
            let urgent = args.urgency(Some(&existing), &args.applied_to(existing.spec.clone())?)?;
            anyhow::Ok(urgent.map(|urgent| format!("{} {}", urgent.version, urgent.reason)))
        };
        for (flags, expected) in [
            ("--to v3 --urgent new", Some("v3 new")),
            ("--to v3", None),
            ("--to v2 --max-unavailable 5", Some("v2 old")),
            ("--channel stable --urgent new", Some("v2 new")),
            ("--channel stable --catalog https://example.com/c", Some("v2 old")),
            ("--channel beta", None),
        ] {
            assert_eq!(urgency(flags).unwrap().as_deref(), expected, "{flags}");
        }
        assert!(urgency("--channel beta --urgent new").is_err());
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
