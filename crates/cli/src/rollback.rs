//! `rollback`: which nodes go where, and the patch that sends them there.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use osupgrade_api::{Gate, Group, OSUpgradeSpec};
use osupgrade_catalog::Version;
use osupgrade_planner::{NodeWayBack, WayBack};
use serde_json::json;

use crate::cluster::Cluster;
use crate::edit::{Change, Edit, is_approved, target};
use crate::handover::listed;
use crate::output::{Output, warn};
use crate::start::check_inline_catalog;
use crate::status;
use crate::table::{Cell, Page};
use crate::urgent::{self, UrgentFlag};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    edit: Edit,
    /// Take every node to this version, from its idle slot or else from the catalog
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Let the nodes that go back pass every gate, not only those with skipOnRollback
    #[arg(long)]
    skip_gates: bool,
    #[command(flatten)]
    urgent: UrgentFlag,
    /// Then watch until the nodes are back, or the rollout has halted
    #[arg(short, long, conflicts_with = "dry_run")]
    watch: bool,
}

#[derive(Debug, PartialEq)]
enum Goal {
    /// Every node ends up on this version, which becomes the target.
    To(Version),
    /// The target stays, and each node that was moved to it goes back to what it ran before.
    From(Version),
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    let upgrade = cluster.upgrade(&args.edit.which).await?;
    // Two people on call may both type the command; the second must not go further back.
    let allowed = upgrade.spec.allow_downgrade_to.parse().ok();
    let named = args.to.or(target(&upgrade).ok().filter(|now| Some(now) == allowed.as_ref()));
    let ways =
        osupgrade_observe::ways_back(&cluster.client, upgrade.clone(), named.as_ref()).await?;
    let goal = match named {
        Some(version) => Goal::To(version),
        None => {
            let is_automatic = upgrade.status.as_ref().is_some_and(|s| s.rollback.is_some());
            goal(&ways, target(&upgrade)?, is_automatic)?
        }
    };
    let (Goal::To(version) | Goal::From(version)) = &goal;
    if ways.is_empty() {
        let desired_version = version.to_string();
        check_inline_catalog(&OSUpgradeSpec { desired_version, ..upgrade.spec.clone() })?;
    } else if output.is_text() {
        anstream::println!("{}\n", table(&ways));
    }
    refuse_if_impossible(&ways)?;
    if let Some(why) = ways.iter().find_map(unverified) {
        warn(format!("a download works only if the catalog has the version, and {why}"));
    }

    let mut change = change(&goal, &upgrade.spec.rollout.gates, args.skip_gates);
    let urgent = args.urgent.applied_to(&upgrade.spec, version);
    change.spec["urgent"] = json!(urgent);
    change.outcome += &urgent::outcome(urgent.as_ref());
    let changed = change.send(cluster, &upgrade, args.edit.dry_run.mode, output).await?;
    if changed.spec.channel != upgrade.spec.channel {
        let channel = &upgrade.spec.channel;
        warn(format!(
            "it no longer follows its channel; `start --channel {channel}` restores that"
        ));
    }
    if let Goal::To(version) = &goal {
        let groups = changed.spec.rollout.groups.iter().filter(|group| group.require_approval);
        for Group { name, .. } in groups.filter(|g| !is_approved(&changed, &g.name, version)) {
            warn(format!(
                "group {name} needs approval for {version} before a node of it goes back; give \
                 that with `kubectl osupgrade approve --group {name}`"
            ));
        }
    }
    if args.watch {
        status::watch(cluster, changed, &status::Watch::of_rollback(), output).await?;
    }
    Ok(())
}

/// `is_automatic` says that `onFailure: Rollback` has begun to take nodes back.
fn goal(ways: &[NodeWayBack], target: Version, is_automatic: bool) -> Result<Goal> {
    let ends: Vec<_> = ways.iter().map(end).collect();
    if ways.iter().all(|node| node.way == WayBack::NotMoved) {
        if let Some(later) = ends.iter().flatten().find(|end| ***end > target) {
            bail!(
                "some nodes run {later}, which is later than the target; take every node back to \
                 the target with --to {target}"
            );
        }
        ensure!(
            ends.iter().flatten().any(|end| **end != target),
            "this OSUpgrade has moved no node to {target}, so no earlier version is known; name \
             one with --to"
        );
    }
    // A new target applies to every node, and its rollout has other rules than a way back. It waits
    // for a catalog unless all nodes can switch, allows a control plane an older minor release, and
    // is held by windows and approvals that an automatic rollback passes.
    let needs_way_back = |node: &NodeWayBack| {
        unverified(node).is_some()
            || node.may_cross_a_minor_release
            || (is_automatic && end(node) != node.running.as_ref())
    };
    let common =
        ends[0].filter(|first| **first != target && ends.iter().all(|e| *e == Some(first)));
    Ok(match common {
        Some(version) if !ways.iter().any(needs_way_back) => Goal::To(version.clone()),
        _ => Goal::From(target),
    })
}

/// What the node runs after the rollback.
fn end(node: &NodeWayBack) -> Option<&Version> {
    match &node.way {
        WayBack::Switch { to } | WayBack::Download { to } | WayBack::Unverified { to, .. } => {
            Some(to)
        }
        WayBack::NotMoved | WayBack::Refused { .. } => node.running.as_ref(),
    }
}

fn unverified(node: &NodeWayBack) -> Option<&str> {
    match &node.way {
        WayBack::Unverified { why, .. } => Some(why),
        _ => None,
    }
}

fn refuse_if_impossible(ways: &[NodeWayBack]) -> Result<()> {
    for node in ways {
        if let WayBack::Refused { why } = &node.way {
            bail!(
                "nothing was changed, since {} {why}. To take the others back, label the nodes that \
                 cannot go osupgrade.dev/skip",
                node.name
            );
        }
    }
    Ok(())
}

/// One row for all the nodes that go the same way.
fn table(ways: &[NodeWayBack]) -> Page {
    let text = |version: Option<&Version>| version.map_or("unknown".into(), Version::to_string);
    let mut rows: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for node in ways {
        let (running, end) = (node.running.as_ref(), end(node));
        let how = match node.way {
            WayBack::Refused { .. } => "cannot go back",
            WayBack::NotMoved => "stays",
            WayBack::Switch { .. } if running == end => "is back, or still rebooting",
            WayBack::Switch { .. } => "boots its idle slot",
            WayBack::Download { .. } | WayBack::Unverified { .. } => "downloads",
        };
        rows.entry((how, text(running), text(end))).or_default().push(&node.name);
    }
    let rows = rows.into_iter().map(|((how, running, end), nodes)| {
        [running, end, how.into(), listed(&nodes)].map(Cell::plain)
    });
    let mut page = Page::default();
    page.table(["RUNS", "ENDS ON", "HOW", "NODES"], rows);
    page
}

fn change(goal: &Goal, gates: &[Gate], skip_gates: bool) -> Change {
    let (mut spec, mut outcome) = match goal {
        Goal::To(version) => (
            json!({
                "desiredVersion": version,
                "allowDowngradeTo": version,
                "channel": null,
                "rollbackFrom": null,
            }),
            format!("goes back to {version}"),
        ),
        Goal::From(version) => (
            json!({"rollbackFrom": version}),
            format!("takes each node that it moved to {version} back"),
        ),
    };
    let (Goal::To(target) | Goal::From(target)) = goal;
    spec["skipGatesOnRollbackTo"] = json!(skip_gates.then_some(target));
    let names = |are_skipped: bool| {
        let chosen =
            gates.iter().filter(|gate| (skip_gates || gate.skip_on_rollback) == are_skipped);
        Vec::from_iter(chosen.map(|gate| gate.name.as_str())).join(", ")
    };
    let (skipped, holding) = (names(true), names(false));
    if !skipped.is_empty() {
        outcome += &format!("; gates skipped: {skipped}");
    }
    if !holding.is_empty() {
        outcome += &format!("; gates that still hold, unless you give --skip-gates: {holding}");
    }
    Change { spec, outcome }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    /// `v3>v1` is a node that was moved from v1 to v3, and `v2` one that was not moved.
    fn node(text: &str) -> NodeWayBack {
        let (running, way) = match text.split_once('>') {
            Some((running, to)) => (running, WayBack::Switch { to: v(to) }),
            None => (text, WayBack::NotMoved),
        };
        let running = running.parse().ok();
        NodeWayBack { name: "n".into(), running, way, may_cross_a_minor_release: false }
    }

    /// The goal of a rollback from v3.
    fn goal_for(nodes: &[&str]) -> Option<Goal> {
        goal(&Vec::from_iter(nodes.iter().copied().map(node)), v("v3"), false).ok()
    }

    #[test]
    fn the_target_never_moves_forward() {
        let error = goal(&[node("v4"), node("v4")], v("v3"), false).unwrap_err();
        assert!(error.to_string().ends_with("with --to v3"), "{error}");
    }

    #[test]
    fn the_target_stays_where_changing_it_would_stall_nodes_or_drop_a_guard() {
        let way = WayBack::Unverified { to: v("v2"), why: "offline".into() };
        for (second, is_automatic) in [
            (NodeWayBack { way, ..node("v3>v2") }, false),
            (NodeWayBack { may_cross_a_minor_release: true, ..node("v2>v2") }, false),
            (node("v3>v2"), true),
        ] {
            let goal = goal(&[node("v2>v2"), second], v("v3"), is_automatic);
            assert_eq!(goal.unwrap(), Goal::From(v("v3")));
        }
        assert_eq!(goal(&[node("v2>v2")], v("v3"), true).unwrap(), Goal::To(v("v2")));
    }

    #[test]
    fn the_target_changes_only_if_every_node_is_known_to_end_on_one_version() {
        for nodes in [&["v3>v2", "v2"][..], &["v3>v2"], &["v2", "v2"]] {
            assert_eq!(goal_for(nodes), Some(Goal::To(v("v2"))), "{nodes:?}");
        }
        for nodes in [["v3>v1", "v2"], ["v3>v1", "v3>v2"], ["v3>v2", "v3"], ["v3>v2", ""]] {
            assert_eq!(goal_for(&nodes), Some(Goal::From(v("v3"))), "{nodes:?}");
        }
        for nodes in [&[][..], &["v3", ""]] {
            assert_eq!(goal_for(nodes), None);
        }
    }

    #[test]
    fn gates_hold_on_the_way_back_unless_they_or_the_flag_say_otherwise() {
        let gates = "[{name: ceph, promQL: a}, {name: alerts, promQL: b, skipOnRollback: true}]";
        let gates: Vec<Gate> = serde_saphyr::from_str(gates).unwrap();
        let back = |skip_gates| change(&Goal::To(v("v1")), &gates, skip_gates);

        assert_eq!(back(false).spec.get("skipGatesOnRollbackTo"), Some(&json!(null)));
        assert_eq!(
            back(false).outcome,
            "goes back to v1; gates skipped: alerts; gates that still hold, unless you give --skip-gates: ceph"
        );
        assert_eq!(back(true).spec["skipGatesOnRollbackTo"], "v1");
        assert_eq!(back(true).outcome, "goes back to v1; gates skipped: ceph, alerts");
        assert_eq!(
            change(&Goal::From(v("v2")), &gates, true).spec,
            json!({"rollbackFrom": "v2", "skipGatesOnRollbackTo": "v2"})
        );
    }
}
