//! `rollback`: which version to go back to, and the patch that allows it.

use std::cmp::Ordering;
use std::collections::HashSet;

use anyhow::{Result, bail};
use osupgrade_api::{Gate, HistoryState, OSUpgrade, OSUpgradeProgress, OSUpgradeSpec};
use osupgrade_catalog::Version;
use serde_json::json;

use crate::cluster::Cluster;
use crate::edit::{Change, Edit, target};
use crate::output::{Output, warn};
use crate::start::check_inline_catalog;
use crate::status;
use crate::urgent::{self, UrgentFlag};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    edit: Edit,
    /// The version to go back to. The catalog must still have it
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Let the nodes that go back pass every gate, not only those with skipOnRollback
    #[arg(long)]
    skip_gates: bool,
    #[command(flatten)]
    urgent: UrgentFlag,
    /// Then watch until the rollout has completed or halted
    #[arg(short, long, conflicts_with = "dry_run")]
    watch: bool,
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    let upgrade = cluster.upgrade(&args.edit.which).await?;
    let version = match args.to {
        Some(version) => version,
        None => previous(&upgrade, &cluster.progresses(&upgrade).await?)?,
    };
    let desired_version = version.to_string();
    check_inline_catalog(&OSUpgradeSpec { desired_version, ..upgrade.spec.clone() })?;
    let mut change = go_back_to(&version, &upgrade.spec.rollout.gates, args.skip_gates);
    let urgent = args.urgent.applied_to(&upgrade.spec, &version);
    change.spec["urgent"] = json!(urgent);
    change.outcome += &urgent::outcome(urgent.as_ref());
    let changed = change.send(cluster, &upgrade, args.edit.dry_run.mode, output).await?;
    if !upgrade.spec.channel.is_empty() {
        let channel = &upgrade.spec.channel;
        warn(format!(
            "it no longer follows its channel; `start --channel {channel}` restores that"
        ));
    }
    if args.watch {
        status::watch(cluster, changed, &status::Watch::default(), output).await?;
    }
    Ok(())
}

fn go_back_to(version: &Version, gates: &[Gate], skip_gates: bool) -> Change {
    let spec = json!({
        "desiredVersion": version,
        "allowDowngradeTo": version,
        "skipGatesOnRollbackTo": skip_gates.then_some(version),
        "channel": null,
    });
    let names = |are_skipped: bool| {
        let chosen =
            gates.iter().filter(|gate| (skip_gates || gate.skip_on_rollback) == are_skipped);
        Vec::from_iter(chosen.map(|gate| gate.name.as_str())).join(", ")
    };
    let (skipped, holding) = (names(true), names(false));
    let mut outcome = format!("goes back to {version}");
    if !skipped.is_empty() {
        outcome += &format!("; gates skipped: {skipped}");
    }
    if !holding.is_empty() {
        outcome += &format!("; gates that still hold, unless you give --skip-gates: {holding}");
    }
    Change { spec, outcome }
}

fn previous(upgrade: &OSUpgrade, progresses: &[OSUpgradeProgress]) -> Result<Version> {
    let target = target(upgrade)?;
    // Two people on call may both type the command; the second must not go further back.
    if upgrade.spec.allow_downgrade_to.parse().as_ref() == Ok(&target) {
        return Ok(target);
    }
    let earlier = |version: &Version| version.partial_cmp(&target).is_none_or(Ordering::is_lt);
    let status = upgrade.status.clone().unwrap_or_default();
    let completed = status.version.history.iter().filter(|e| e.state == HistoryState::Completed);
    let good = [&status.last_known_good_version].into_iter().chain(completed.map(|e| &e.version));
    if let Some(version) = good.flat_map(|text| text.parse()).find(earlier) {
        return Ok(version);
    }
    // A first rollout has no history, but the nodes that it has not reached still run the old version.
    let running = progresses.iter().filter_map(|progress| progress.status.as_ref());
    let running: HashSet<_> =
        running.flat_map(|status| status.current_version.parse()).filter(earlier).collect();
    match Vec::from_iter(running).as_slice() {
        [version] => Ok(version.clone()),
        _ => bail!("no single version before {target} is known to be good; name one with --to"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn back(spec: &str, status: &str, running: &[&str]) -> Option<String> {
        let text =
            format!("{{metadata: {{}}, spec: {{{spec}, catalog: {{}}}}, status: {{{status}}}}}");
        let progress = |version: &&str| {
            let status = serde_json::from_value(json!({"currentVersion": version})).unwrap();
            OSUpgradeProgress { status, ..Default::default() }
        };
        let progresses = Vec::from_iter(running.iter().map(progress));
        previous(&serde_saphyr::from_str(&text).unwrap(), &progresses).ok().map(String::from)
    }

    const HISTORY: &str = "version: {history: [{version: v4, state: Completed}, \
        {version: v3, state: Partial}, {version: v2, state: Completed}]}";

    #[test]
    fn the_way_back_is_the_last_earlier_version_that_every_node_completed() {
        let status = format!("lastKnownGoodVersion: v4, {HISTORY}");
        assert_eq!(back("desiredVersion: v5", &status, &[]).unwrap(), "v4");
        assert_eq!(back("desiredVersion: v4", &status, &[]).unwrap(), "v2");
        assert_eq!(back("desiredVersion: v2", &status, &[]), None);
    }

    #[test]
    fn gates_hold_on_the_way_back_unless_they_or_the_flag_say_otherwise() {
        let gates = "[{name: ceph, promQL: a}, {name: alerts, promQL: b, skipOnRollback: true}]";
        let gates: Vec<Gate> = serde_saphyr::from_str(gates).unwrap();
        let back = |skip_gates| go_back_to(&"v1".parse().unwrap(), &gates, skip_gates);

        assert_eq!(back(false).spec.get("skipGatesOnRollbackTo"), Some(&json!(null)));
        assert_eq!(
            back(false).outcome,
            "goes back to v1; gates skipped: alerts; gates that still hold, unless you give --skip-gates: ceph"
        );
        assert_eq!(back(true).spec["skipGatesOnRollbackTo"], "v1");
        assert_eq!(back(true).outcome, "goes back to v1; gates skipped: ceph, alerts");
    }

    #[test]
    fn a_second_rollback_goes_no_further() {
        assert_eq!(back("desiredVersion: v4, allowDowngradeTo: v4", HISTORY, &[]).unwrap(), "v4");
    }

    #[test]
    fn with_no_history_the_other_nodes_must_agree() {
        assert_eq!(back("desiredVersion: v3", "", &["v3", "v2", "v2", ""]).unwrap(), "v2");
        assert_eq!(back("desiredVersion: v3", "", &["v1", "v2"]), None);
    }
}
