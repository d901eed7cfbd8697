//! Tells which nodes a `start` moves from one OSUpgrade to another, and what then no longer guards them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use osupgrade_api::{Gate, Hooks, OSUpgradeSpec, OnFailure};

use crate::cluster::Cluster;
use crate::output::count;

/// How many nodes a message names.
const MAX_NAMES: usize = 10;

type Labels = BTreeMap<String, String>;
/// The specs of the OSUpgrades that are not being deleted, by name.
type Specs = BTreeMap<String, OSUpgradeSpec>;

/// The warnings to give if the OSUpgrade `name` gets `spec`. `stored` has every OSUpgrade as it is now.
pub(crate) async fn warnings(
    cluster: &Cluster,
    stored: &[DynamicObject],
    name: &str,
    spec: &OSUpgradeSpec,
) -> Vec<String> {
    let (mut before, mut warnings) = (Specs::new(), Vec::new());
    for upgrade in stored.iter().filter(|upgrade| upgrade.metadata.deletion_timestamp.is_none()) {
        match serde_json::from_value(upgrade.data["spec"].clone()) {
            Ok(spec) => _ = before.insert(upgrade.name_any(), spec),
            Err(_) => warnings.push(format!(
                "cannot read the OSUpgrade {}, which may select the same nodes",
                upgrade.name_any()
            )),
        }
    }
    if before.keys().all(|other| other == name) {
        return warnings;
    }
    let nodes = Api::<Node>::all(cluster.client.clone());
    match cluster.call(nodes.list_metadata(&ListParams::default())).await {
        Ok(nodes) => {
            let nodes = nodes.iter().map(|node| (node.name_any(), node.labels().clone())).collect();
            warnings.extend(describe(&before, name, spec, &nodes, Timestamp::now()));
        }
        Err(error) => warnings.push(format!("cannot tell which nodes change hands: {error}")),
    }
    warnings
}

fn describe(
    before: &Specs,
    name: &str,
    spec: &OSUpgradeSpec,
    nodes: &BTreeMap<String, Labels>,
    now: Timestamp,
) -> Vec<String> {
    let mut after = before.clone();
    after.insert(name.to_owned(), spec.clone());
    let mut moves: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (node, labels) in nodes {
        moves.entry((owners(before, labels), owners(&after, labels))).or_default().push(node);
    }

    let mut warnings = Vec::new();
    for ((old_owners, new_owners), nodes) in moves {
        let nodes = listed(&nodes);
        match new_owners[..] {
            [owner] => {
                for old in old_owners.iter().filter(|&&old| old != owner) {
                    let lost = match lost_guards(&before[*old], &after[owner], now) {
                        guards if guards.is_empty() => String::new(),
                        guards => format!(". They lose {}", guards.join(", ")),
                    };
                    warnings.push(format!("{owner} takes from {old} {nodes}{lost}"));
                }
            }
            [first, _, ..] if new_owners.contains(&name) || new_owners != old_owners => {
                let priority = after[first].priority;
                warnings.push(format!(
                    "{} tie at priority {priority}, so none of them upgrades {nodes}. Give one a \
                     higher --priority, or narrow its selector with -l",
                    new_owners.join(" and ")
                ));
            }
            _ => {}
        }
    }
    warnings
}

/// The OSUpgrades of the highest priority that select a node: its owner, or those that tie for it.
fn owners<'a>(specs: &'a Specs, labels: &Labels) -> Vec<&'a str> {
    osupgrade_planner::owners(specs.iter().map(|(name, spec)| (name.as_str(), spec)), labels)
}

/// What holds a node back or protects its pods under `old`, and is not the same under `new`.
fn lost_guards(old: &OSUpgradeSpec, new: &OSUpgradeSpec, now: Timestamp) -> Vec<String> {
    let (had, has) = (&old.rollout, &new.rollout);
    let mut lost = Vec::new();
    for freeze in had.freezes.iter().filter(|freeze| freeze.end.0 > now) {
        if !has.freezes.iter().any(|kept| kept.start <= freeze.start && kept.end >= freeze.end) {
            lost.push(format!("the freeze {}", freeze.name));
        }
    }
    for gate in &had.gates {
        if !has.gates.iter().any(|kept| *kept == Gate { name: kept.name.clone(), ..gate.clone() }) {
            lost.push(format!("the gate {}", gate.name));
        }
    }
    for group in had.groups.iter().filter(|group| !has.groups.contains(group)) {
        let soak = if group.soak.get().is_zero() { "" } else { ", soak" };
        let approval = if group.require_approval { ", approval" } else { "" };
        let checks = if group.checks.is_empty() { "" } else { ", checks" };
        lost.push(format!("the group {} (order{soak}{checks}{approval})", group.name));
    }
    let others = [
        (old.paused && !new.paused, "the pause"),
        (!had.windows.is_empty() && had.windows != has.windows, "the maintenance windows"),
        (had.max_unavailable != has.max_unavailable, "its maxUnavailable"),
        (had.delay_between_nodes > has.delay_between_nodes, "its delayBetweenNodes"),
        (!had.topology_key.is_empty() && had.topology_key != has.topology_key, "its topologyKey"),
        (old.drain != new.drain, "its drain settings"),
        (old.hooks != Hooks::default() && old.hooks != new.hooks, "its hooks"),
        (
            had.on_failure == OnFailure::Rollback && has.on_failure != had.on_failure,
            "its automatic rollback",
        ),
    ];
    lost.extend(
        others.into_iter().filter(|(is_lost, _)| *is_lost).map(|(_, what)| what.to_owned()),
    );
    lost
}

pub(crate) fn listed(nodes: &[&str]) -> String {
    let more = if nodes.len() > MAX_NAMES { ", ..." } else { "" };
    format!(
        "{} ({}{more})",
        count(nodes.len(), "node"),
        nodes[..nodes.len().min(MAX_NAMES)].join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUARDED: &str = "paused: true, rollout: {
        freezes: [{name: past, start: '2020-01-01T00:00:00Z', end: '2020-02-01T00:00:00Z'},
                  {name: sales, start: '2026-12-01T00:00:00Z', end: '2027-01-04T00:00:00Z'}],
        gates: [{name: ceph, promQL: up}], groups: [{name: canary, soak: 1h}]}";
    const EDGE: &str = "nodeSelector: {matchLabels: {site: edge}}";

    /// The warnings for giving `name` a spec, in a cluster with the nodes a and b at the edge, and c.
    fn warnings(stored: &[(&str, &str)], name: &str, spec: &str) -> Vec<String> {
        let read =
            |spec: &str| serde_saphyr::from_str(&format!("{{catalog: {{}}, {spec}}}")).unwrap();
        let before = stored.iter().map(|(name, spec)| (name.to_string(), read(spec))).collect();
        let nodes = serde_saphyr::from_str("{a: {site: edge}, b: {site: edge}, c: {}}").unwrap();
        describe(&before, name, &read(spec), &nodes, "2026-12-24T00:00:00Z".parse().unwrap())
    }

    #[test]
    fn hooks_and_the_automatic_rollback_are_guards_too() {
        let fleet = "rollout: {onFailure: Rollback},
            hooks: {beforeDrain: [{name: noout, cronJobRef: {namespace: ceph, name: noout}}]}";
        let said = warnings(&[("fleet", fleet)], "hotfix", "priority: 1");
        assert!(said[0].ends_with("They lose its hooks, its automatic rollback"), "{said:?}");
    }

    #[test]
    fn a_higher_priority_takes_nodes_and_names_the_guards_that_they_lose() {
        assert_eq!(
            warnings(&[("fleet", GUARDED)], "hotfix", &format!("priority: 1, {EDGE}")),
            ["hotfix takes from fleet 2 nodes (a, b). They lose the freeze sales, the gate ceph, \
              the group canary (order, soak), the pause"]
        );
        let as_guarded = format!("priority: 1, {GUARDED}");
        assert_eq!(
            warnings(&[("fleet", GUARDED)], "next", &as_guarded),
            ["next takes from fleet 3 nodes (a, b, c)"]
        );
    }

    #[test]
    fn a_narrower_selector_gives_nodes_to_the_next_in_line() {
        let stored = [("fleet", "priority: 0"), ("pinned", "priority: 1, paused: true")];
        assert_eq!(
            warnings(&stored, "pinned", &format!("priority: 1, paused: true, {EDGE}")),
            ["fleet takes from pinned 1 node (c). They lose the pause"]
        );
    }

    #[test]
    fn a_tie_is_told_with_the_way_out_and_a_lower_priority_takes_nothing() {
        assert_eq!(
            warnings(&[("fleet", GUARDED)], "hotfix", EDGE),
            [
                "fleet and hotfix tie at priority 0, so none of them upgrades 2 nodes (a, b). Give one a \
              higher --priority, or narrow its selector with -l"
            ]
        );
        assert_eq!(warnings(&[("fleet", GUARDED)], "rest", "priority: -1"), [""; 0]);
    }
}
