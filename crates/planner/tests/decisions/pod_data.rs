//! Pods that an eviction would destroy for good.

use osupgrade_api::UpgradePhase::{Completed, Waiting};
use osupgrade_planner::snapshot::{Pod, PodOwner};
use serde_json::json;

use crate::cluster::Cluster;
use crate::drain::node_and_spare;

fn set(pod: &mut Pod, owner: PodOwner, has_empty_dir: bool, safe_to_evict: Option<bool>) {
    (pod.owner, pod.safe_to_evict) = (owner, safe_to_evict);
    pod.empty_dir = has_empty_dir.then(|| "data".into());
}

#[test]
fn a_pod_goes_only_if_nothing_is_lost_or_someone_has_agreed() {
    use PodOwner::{None as Unowned, Other, ReplicaSet};
    let both = json!({"evictUnownedPods": true, "deleteEmptyDirData": true});
    // The last is what the message must name, for a pod that holds its node.
    for (owner, has_empty_dir, annotation, drain, named) in [
        (Unowned, false, None, json!({}), Some("spec.drain.evictUnownedPods")),
        (Unowned, false, None, json!({"evictUnownedPods": true}), None),
        (
            Unowned,
            true,
            None,
            json!({"evictUnownedPods": true}),
            Some("spec.drain.deleteEmptyDirData"),
        ),
        (Unowned, true, Some(true), json!({}), None),
        (Other, false, None, json!({}), None),
        (Other, true, None, json!({}), Some("spec.drain.deleteEmptyDirData")),
        (Other, true, None, json!({"deleteEmptyDirData": true}), None),
        (ReplicaSet, true, None, json!({}), None),
        (ReplicaSet, false, Some(false), both, Some("safe-to-evict")),
    ] {
        let mut cluster = node_and_spare(drain);
        set(cluster.add_pod("p", "a"), owner, has_empty_dir, annotation);
        let blockers = cluster.drain_blockers().join("");
        cluster.roll();

        let case = format!("{owner:?} {has_empty_dir} {annotation:?}: {}", cluster.message());
        assert_eq!(cluster.cordons.is_empty(), named.is_some(), "{case}");
        assert_eq!(cluster.evicted.is_empty(), named.is_some(), "{case}");
        for text in named.iter().flat_map(|named| [*named, "pod default/p"]) {
            assert!(cluster.message().contains(text) && blockers.contains(text), "{case}");
        }
    }
}

#[test]
fn its_node_waits_uncordoned_while_all_the_others_go() {
    let names: Vec<_> = (0..20).map(|number| format!("n{number:02}")).collect();
    let mut cluster = Cluster::new(&Vec::from_iter(names.iter().map(String::as_str)), json!({}));
    names[..18].iter().for_each(|node| cluster.add_pod(node, node).owner = PodOwner::None);
    cluster.snapshot.own_node = Some("n18".into());

    cluster.roll();
    cluster.wait(40);
    assert_eq!(
        (cluster.phase(), &*cluster.condition("Reconciling")),
        (Waiting, "True/PodNotEvictable")
    );
    assert_eq!(cluster.cordons, ["n19", "n18"]);

    cluster.pods.clear();
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

/// The pods of each node take a call, and a pass allows only so many rounds of calls.
#[test]
fn hundreds_of_such_nodes_are_passed_over_in_a_few_rounds() {
    let names: Vec<_> = (0..200).map(|number| format!("n{number:03}")).collect();
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let mut cluster = Cluster::new(&names, json!({"rollout": {"maxStaging": 200}}));
    names[..199].iter().for_each(|node| cluster.add_pod(node, node).owner = PodOwner::None);

    cluster.run();

    assert_eq!(cluster.cordons, ["n199"]);
}

#[test]
fn such_a_pod_that_turns_up_before_the_drain_calls_it_off() {
    let mut cluster = node_and_spare(json!({"loadBalancerDelay": "1m", "onTimeout": "Reboot"}));
    cluster.add_pod("web", "a");
    cluster.run();

    cluster.add_pod("late", "a").owner = PodOwner::None;
    cluster.wait(20);

    assert!(cluster.evicted.is_empty() && cluster.reboots.is_empty());
    assert!(!cluster.node("a").managed.unschedulable && cluster.message().contains("default/late"));
}

#[test]
fn a_pod_that_is_not_to_be_evicted_holds_no_node() {
    let this = json!({"matchLabels": {"app": "p"}});
    for drain in
        [json!({"enabled": false}), json!({"skipPods": this}), json!({"waitForPods": this})]
    {
        let mut cluster = node_and_spare(drain);
        cluster.add_pod("p", "a").owner = PodOwner::None;
        cluster.roll();
        assert!(cluster.cordons == ["a"] && cluster.evicted.is_empty());
    }
}
