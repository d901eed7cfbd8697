//! Replays what etcd stored, as plain JSON, and checks the invariants at every write. It uses
//! nothing of the controller, not even its types, and never looks at its locks.

use std::collections::{BTreeMap, BTreeSet};

use osupgrade_testbed::cluster::Change;
use serde_json::{Value, json};

use crate::hooks::HookObserver;
use crate::verdict::{Verdict, require};

/// On a Node while the admin has it cordoned.
pub(crate) const ADMIN_LABEL: &str = "chaos/admin-cordon";
pub(crate) const CANARY_LABEL: &str = "chaos/canary";
/// A soak that ends only when the test shortens it, so that the observer needs no clock.
pub(crate) const ENDLESS_SOAK: &str = "1h";
/// The ConfigMap that the gate reads. It has a key for each node that the gate holds.
pub(crate) const GATE: &str = "chaos-gate";

#[derive(Default)]
pub(crate) struct Observer {
    revision: u64,
    nodes: BTreeMap<String, Value>,
    progresses: BTreeMap<String, Value>,
    /// The node of each pod, by the pod's key.
    pods: BTreeMap<String, String>,
    limit: u64,
    locks: BTreeMap<String, Lock>,
    /// Nodes that the controller has taken out of service, whether or not they were serving.
    taken: BTreeSet<String>,
    /// Control-plane nodes whose etcd pod is not Ready.
    etcd_down: BTreeSet<String>,
    soak_is_endless: bool,
    /// The canaries in their soak, each with whether it has restarted or stopped being Ready.
    soaking: BTreeMap<String, bool>,
    /// Whether this upgrade's status has had the decision to roll back.
    has_decided_rollback: bool,
    /// Every `retryNonce` that the admin has set.
    nonces: BTreeSet<String>,
    hooks: HookObserver,
    /// The nodes that the gate holds.
    gated: BTreeSet<String>,
    /// Those that it has held since before the upgrade was created. No answer can have been open for
    /// them, however old it is, so the observer needs no clock.
    always_gated: BTreeSet<String>,
    tally: Tally,
}

/// What the controller must have known, from when it marked a node on. A later change by someone
/// else may cross with its cordon, and no controller could help that.
struct Lock {
    /// Nodes that have been unavailable ever since.
    unavailable: BTreeSet<String>,
    /// Nodes whose etcd has been down ever since.
    etcd_down: BTreeSet<String>,
    /// The highest `maxUnavailable` since.
    limit: u64,
    pods: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) writes: usize,
    pub(crate) cordons: usize,
    pub(crate) reboots: usize,
    pub(crate) failures: usize,
    pub(crate) hooks: usize,
    /// The reboots that were on the way back.
    pub(crate) switches: usize,
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

fn has_annotation(node: &Value, key: &str) -> bool {
    node["metadata"]["annotations"][format!("osupgrade.dev/{key}")].is_string()
}

fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn is_control_plane(node: &Value) -> bool {
    node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"].is_string()
}

/// The controller sets this with each cordon, and also on a node that the admin has cordoned.
fn is_protected(node: &Value) -> bool {
    node["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
}

fn is_canary(node: &Value) -> bool {
    node["metadata"]["labels"][CANARY_LABEL].is_string()
}

fn phase(progress: &Value) -> &str {
    progress["status"]["phase"].as_str().unwrap_or_default()
}

fn is_finished(progress: &Value) -> bool {
    ["completed", "failed", "rejected"].contains(&phase(progress))
}

impl Observer {
    pub(crate) fn next_revision(&self) -> u64 {
        self.revision + 1
    }

    /// Takes a history that ends with no upgrade left.
    pub(crate) fn judge(&mut self, history: &[Change]) -> Result<Tally, String> {
        for change in history {
            self.revision = change.revision;
            self.apply(change)
                .map_err(|broken| format!("at revision {}, {broken}", change.revision))?;
        }
        for (name, node) in &self.nodes {
            let traces = ["osupgrade.dev/", "load-balancers", "autoscaler", "karpenter"];
            let marks =
                json!([node["spec"], node["metadata"]["labels"], node["metadata"]["annotations"]])
                    .to_string();
            require(
                !is_cordoned(node) && !traces.iter().any(|trace| marks.contains(trace)),
                || format!("Tidy: {name} is left with {marks}"),
            )?;
        }
        require(self.progresses.is_empty(), || {
            format!("Tidy: progresses are left: {:?}", self.progresses.keys())
        })?;
        Ok(std::mem::take(&mut self.tally))
    }

    fn apply(&mut self, Change { key, object, .. }: &Change) -> Verdict {
        let (kind, name) = key.rsplit_once('/').unwrap_or_default();
        match kind {
            "minions" => self.node(name, object)?,
            "osupgrade.dev/osupgradeprogresses" => self.progress(name, object)?,
            "osupgrade.dev/osupgrades" if !object.is_null() => self.upgrade(object)?,
            "configmaps/osupgrade-system" if name == GATE => {
                let keys = object["data"].as_object().into_iter().flat_map(|data| data.keys());
                self.gated = keys.cloned().collect();
                self.always_gated.retain(|node| self.gated.contains(node));
            }
            "pods/default" => match object["spec"]["nodeName"].as_str() {
                Some(node) => _ = self.pods.insert(key.clone(), node.into()),
                None => _ = self.pods.remove(key),
            },
            "jobs/default" => self.tally.hooks += usize::from(self.hooks.job(name, object)?),
            "pods/kube-system" => {
                let node = name.trim_start_matches("etcd-");
                _ = if is_ready(object) {
                    self.etcd_down.remove(node)
                } else {
                    self.etcd_down.insert(node.into())
                };
            }
            _ => return Ok(()),
        }
        self.tally.writes += 1;
        let unavailable = self.unavailable();
        for lock in self.locks.values_mut() {
            lock.unavailable.retain(|node| unavailable.contains(node));
            lock.etcd_down.retain(|node| self.etcd_down.contains(node));
            lock.limit = lock.limit.max(self.limit);
        }
        Ok(())
    }

    /// Nodes with an OSUpgradeProgress that may reboot them.
    fn may_reboot(&self) -> impl Iterator<Item = &str> {
        let may_reboot =
            self.progresses.values().filter(|c| c["spec"]["holdAt"].is_null() && !is_finished(c));
        may_reboot.filter_map(|progress| progress["spec"]["nodeName"].as_str())
    }

    fn unavailable(&self) -> BTreeSet<String> {
        let out = self.nodes.iter().filter(|(_, node)| is_cordoned(node) || !is_ready(node));
        out.map(|(name, _)| name.as_str()).chain(self.may_reboot()).map(Into::into).collect()
    }

    fn upgrade(&mut self, upgrade: &Value) -> Verdict {
        self.limit =
            upgrade["spec"]["rollout"]["maxUnavailable"].as_u64().ok_or("no maxUnavailable")?;
        self.soak_is_endless = upgrade["spec"]["rollout"]["groups"][0]["soak"] == ENDLESS_SOAK;
        self.nonces.extend(upgrade["spec"]["retryNonce"].as_str().map(Into::into));
        self.hooks.are_used = !upgrade["spec"]["hooks"].is_null();
        if upgrade["metadata"]["generation"] == 1 {
            self.always_gated = self.gated.clone();
            self.has_decided_rollback &= !upgrade["status"]["phase"].is_null();
        }
        let status = &upgrade["status"];
        self.has_decided_rollback |= status["rollback"].is_object();
        require(status["phase"].is_null() || status["message"].is_string(), || {
            format!("Explained: {status}")
        })
    }

    fn node(&mut self, name: &str, new: &Value) -> Verdict {
        let old = self.nodes.insert(name.into(), new.clone()).unwrap_or_default();
        self.hooks.node(name, new)?;
        if !has_annotation(new, "claim") {
            self.locks.remove(name);
        } else if !has_annotation(&old, "claim") {
            require(!self.always_gated.contains(name), || {
                format!("Order: {name} was locked, though the gate has never been open for it")
            })?;
            let pods =
                self.pods.iter().filter(|(_, node)| *node == name).map(|(pod, _)| pod.clone());
            let lock = Lock {
                unavailable: self.unavailable(),
                etcd_down: self.etcd_down.clone(),
                limit: self.limit,
                pods: pods.collect(),
            };
            self.locks.insert(name.into(), lock);
        }

        let by_admin = new["metadata"]["labels"][ADMIN_LABEL].is_string();
        require(is_cordoned(new) || !by_admin, || {
            format!("Tidy: the admin's cordon on {name} was lifted")
        })?;
        require(by_admin || is_cordoned(new) == has_annotation(new, "cordoned-by"), || {
            format!("Tidy: the cordon on {name} and its mark have come apart")
        })?;
        let has_changed = |pointer| old.pointer(pointer) != new.pointer(pointer);
        if self.soak_is_endless && (has_changed("/status/nodeInfo/bootID") || !is_ready(new)) {
            self.soaking.entry(name.into()).and_modify(|is_disturbed| *is_disturbed = true);
        }
        match (is_protected(&old), is_protected(new)) {
            (false, true) => self.take(name, is_ready(&old) && !is_cordoned(&old)),
            (true, false) => self.release(name),
            _ => Ok(()),
        }
    }

    fn release(&mut self, name: &str) -> Verdict {
        self.taken.remove(name);
        let has_completed = |progress: &Value| {
            progress["spec"]["nodeName"] == name
                && phase(progress) == "completed"
                && progress["spec"]["abort"].is_null()
                && progress["status"]["observedTargetVersion"] == progress["spec"]["targetVersion"]
        };
        if self.soak_is_endless
            && is_canary(&self.nodes[name])
            && self.progresses.values().any(has_completed)
        {
            self.soaking.insert(name.into(), false);
        }
        require(self.may_reboot().all(|node| node != name), || {
            format!("Budget: {name} is uncordoned, and may reboot")
        })
    }

    /// A node that is not serving may go although others are unavailable, but not with more being upgraded.
    fn take(&mut self, name: &str, was_serving: bool) -> Verdict {
        self.tally.cordons += 1;
        self.taken.insert(name.into());
        let lock =
            self.locks.get(name).ok_or(format!("Budget: {name} was cordoned with no lock"))?;
        let out = if was_serving { &self.taken | &lock.unavailable } else { self.taken.clone() };
        require(out.len() as u64 <= lock.limit, || {
            format!("Budget: {name} makes {out:?}, over {}", lock.limit)
        })?;
        let follows_canaries =
            !is_canary(&self.nodes[name]) && !is_control_plane(&self.nodes[name]);
        let has_soaked =
            !self.soak_is_endless && self.soaking.values().all(|is_disturbed| !is_disturbed);
        require(!follows_canaries || has_soaked, || {
            format!(
                "Order: {name} was taken while a soak was running or had failed: {:?}",
                self.soaking
            )
        })?;
        let masters = out.iter().filter(|node| is_control_plane(&self.nodes[*node])).count();
        require(!is_control_plane(&self.nodes[name]) || masters == 1, || {
            format!("Budget: {name} was taken with another control-plane node out: {out:?}")
        })
    }

    fn progress(&mut self, name: &str, new: &Value) -> Verdict {
        let old = match new {
            Value::Null => self.progresses.remove(name),
            _ => self.progresses.insert(name.into(), new.clone()),
        };
        let old = old.unwrap_or_default();
        // The controller has failed the node, or has given it other work.
        if ["abort", "targetVersion", "retryNonce"]
            .iter()
            .any(|key| old["spec"][key] != new["spec"][key])
        {
            self.soaking.remove(old["spec"]["nodeName"].as_str().unwrap_or_default());
        }
        let nonce = new["spec"]["retryNonce"].as_str().unwrap_or_default();
        if !nonce.is_empty() && new["spec"]["retryNonce"] != old["spec"]["retryNonce"] {
            let reasons = [&old["status"]["reason"], &old["spec"]["abort"]["reason"]];
            let lacks_image = reasons.iter().any(|reason| *reason == "DownloadFailed");
            require(self.nonces.contains(nonce) || lacks_image, || {
                format!("No loop: {name} got a nonce that is not the admin's, and lacked no image")
            })?;
        }
        let goes_back = new["spec"]["switchSlot"] == true;
        require(!goes_back || self.has_decided_rollback, || {
            format!("Rollback: {name} is sent back before that is stored")
        })?;
        self.tally.switches +=
            usize::from(goes_back && phase(new) == "rebooting" && phase(&old) != "rebooting");
        match (phase(&old), phase(new)) {
            ("rebooting", next) => require(
                ["rebooting", "completed", "failed"].contains(&next)
                    && old["spec"] == new["spec"]
                    && old["metadata"]["annotations"] == new["metadata"]["annotations"]
                    && new["metadata"]["deletionTimestamp"].is_null(),
                || format!("No return: {name} was rebooting, and became {new}"),
            )?,
            (_, "rebooting") => {
                self.reboot(new["spec"]["nodeName"].as_str().unwrap_or_default())?
            }
            ("failed" | "rejected", _) if !new.is_null() && !is_finished(new) => {
                let observed = |progress: &Value| {
                    ["observedRetryNonce", "observedTargetVersion"]
                        .map(|key| progress["status"][key].clone())
                };
                require(observed(&old) != observed(new), || {
                    format!("No loop: {name} was tried again unasked")
                })?;
            }
            _ => {}
        }
        if phase(new) == "failed" && phase(&old) != "failed" {
            self.tally.failures += 1;
            let status = &new["status"];
            require(status["reason"].is_string() && status["message"].is_string(), || {
                format!("Explained: {status}")
            })?;
        }
        Ok(())
    }

    fn reboot(&mut self, name: &str) -> Verdict {
        self.tally.reboots += 1;
        self.hooks.reboot(name)?;
        let node = &self.nodes[name];
        let lock = self.locks.get(name).filter(|_| is_cordoned(node));
        let lock = lock.ok_or(format!("Budget: {name} reboots while in service"))?;
        require(lock.pods.iter().all(|pod| !self.pods.contains_key(pod)), || {
            format!("Budget: {name} reboots before its drain has ended")
        })?;
        require(
            !is_control_plane(node) || lock.etcd_down.iter().all(|other| other == name),
            || format!("Budget: {name} reboots while etcd is down on {:?}", lock.etcd_down),
        )?;
        let masters =
            self.may_reboot().filter(|other| is_control_plane(&self.nodes[*other])).count();
        require(masters <= 1, || {
            format!("Budget: {name} reboots beside another control-plane node")
        })
    }
}

/// Each of these histories breaks one rule, and the observer must say which.
#[test]
fn the_observer_sees_what_it_is_there_for() {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node = |name: &str, marks: &[&str]| {
        let is_taken = marks.contains(&"cordoned-by");
        let keys = marks.iter().map(|mark| format!("osupgrade.dev/{mark}"));
        let keys = keys.chain(is_taken.then(|| "karpenter.sh/do-not-disrupt".into()));
        let annotations: BTreeMap<_, _> = keys.map(|key| (key, "true")).collect();
        let (metadata, spec) =
            (json!({"annotations": annotations}), json!({"unschedulable": is_taken}));
        (format!("minions/{name}"), json!({"metadata": metadata, "spec": spec, "status": ready}))
    };
    let with = |mut writes: Vec<(String, Value)>, path: [&str; 2], value: Value| {
        writes.iter_mut().for_each(|(_, object)| object[path[0]][path[1]] = value.clone());
        writes
    };
    let labelled = |writes, key: &str| with(writes, ["metadata", "labels"], json!({key: ""}));
    let not_ready = |writes| with(writes, ["status", "conditions"], json!([]));
    let taken = |name| {
        [node(name, &[]), node(name, &["claim"]), node(name, &["claim", "cordoned-by"])].to_vec()
    };
    let progress = |phase: &str| {
        let status = json!({"phase": phase, "reason": "R", "message": "m"});
        (
            "osupgrade.dev/osupgradeprogresses/c".to_owned(),
            json!({"spec": {"nodeName": "a"}, "status": status}),
        )
    };
    let pod = ("pods/default/p".to_owned(), json!({"spec": {"nodeName": "a"}}));
    let upgrade = (
        "osupgrade.dev/osupgrades/u".to_owned(),
        json!({"spec": {"rollout": {"maxUnavailable": 1}}}),
    );

    let soak = |soak: &str| {
        let rollout = json!({"maxUnavailable": 1, "groups": [{"soak": soak}]});
        vec![(upgrade.0.clone(), json!({"spec": {"rollout": rollout}}))]
    };
    let etcd_down = vec![("pods/kube-system/etcd-b".to_owned(), json!({}))];
    let control_plane = labelled(taken("a"), "node-role.kubernetes.io/control-plane");
    let released = || labelled(vec![node("a", &[])], CANARY_LABEL);
    let canary = labelled(taken("a"), CANARY_LABEL);
    let canary = [soak(ENDLESS_SOAK), canary, vec![progress("completed")], released()].concat();
    let gate = (format!("configmaps/osupgrade-system/{GATE}"), json!({"data": {"a": "held"}}));
    let created = with(vec![upgrade.clone()], ["metadata", "generation"], json!(1));

    for (writes, broken) in [
        ([vec![gate], created, taken("a")].concat(), "the gate has never been open"),
        ([not_ready(taken("a")), not_ready(taken("b"))].concat(), "Budget: b makes"),
        ([etcd_down, control_plane, vec![progress("rebooting")]].concat(), "while etcd is down"),
        ([canary.clone(), taken("b")].concat(), "Order: b"),
        ([canary, not_ready(released()), released(), soak("0s"), taken("b")].concat(), "Order: b"),
        ([taken("a"), taken("b")].concat(), "Budget: b makes"),
        (vec![node("a", &[]), progress("rebooting")], "reboots while in service"),
        (
            [vec![pod], taken("a"), vec![progress("rebooting")]].concat(),
            "before its drain has ended",
        ),
        (
            [taken("a"), vec![progress("rebooting"), node("a", &[])]].concat(),
            "uncordoned, and may reboot",
        ),
        ([taken("a"), vec![progress("rebooting"), progress("pending")]].concat(), "No return"),
        (vec![progress("failed"), progress("pending")], "No loop"),
        (
            [
                vec![progress("failed")],
                with(vec![progress("failed")], ["spec", "retryNonce"], json!("own")),
            ]
            .concat(),
            "is not the admin's",
        ),
        (
            with(vec![progress("pending")], ["spec", "switchSlot"], json!(true)),
            "is sent back before",
        ),
        (taken("a"), "Tidy: a is left"),
    ] {
        let writes = [upgrade.clone()].into_iter().chain(writes);
        let history: Vec<_> =
            writes.map(|(key, object)| Change { revision: 1, key, object }).collect();
        let verdict = Observer::default().judge(&history).unwrap_err();
        assert!(verdict.contains(broken), "{verdict}");
    }
}
