//! The rules for hooks, checked on the Jobs and Nodes that etcd stored.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::verdict::{Verdict, require};

/// The names of the hooks, in the order in which they run.
pub(crate) const HOOKS: [&str; 3] = ["before-drain", "after-reboot", "after-release"];

#[derive(Default)]
pub(crate) struct HookObserver {
    pub(crate) are_used: bool,
    /// By node, for as long as it has a lock's annotation.
    turns: BTreeMap<String, Turn>,
}

#[derive(Default)]
struct Turn {
    lock_id: Value,
    is_cordoned: bool,
    /// The hooks that have been created under this lock.
    begun: BTreeSet<String>,
    running: Option<String>,
    may_reboot: bool,
    is_owed: bool,
}

impl HookObserver {
    pub(crate) fn node(&mut self, name: &str, node: &Value) -> Verdict {
        let annotations = &node["metadata"]["annotations"];
        let Some(lock) = annotations["osupgrade.dev/claim"].as_str() else {
            let turn = self.turns.remove(name).unwrap_or_default();
            return require(!turn.is_owed && turn.running.is_none(), || {
                format!("Hooks: {name} is freed before its afterRelease has ended")
            });
        };
        let lock_id = serde_json::from_str::<Value>(lock).unwrap_or_default()["id"].clone();
        let turn = self.turns.entry(name.into()).or_default();
        if turn.lock_id != lock_id {
            *turn = Turn { lock_id, is_owed: turn.is_owed, ..Turn::default() };
        }
        turn.is_cordoned = annotations["osupgrade.dev/cordoned-by"].is_string();
        Ok(())
    }

    /// Returns whether the Job is new.
    pub(crate) fn job(&mut self, name: &str, job: &Value) -> Result<bool, String> {
        let label = |key| job["metadata"]["labels"][key].as_str().unwrap_or_default();
        let (hook, node) = (label("osupgrade.dev/hook"), label("osupgrade.dev/node"));
        let turn = self.turns.get_mut(node).ok_or(format!("Hooks: {name} runs with no lock"))?;
        if !job["status"]["conditions"].is_null() {
            turn.running.take_if(|running| running == name);
            turn.may_reboot |= hook == HOOKS[0] && job["status"]["completionTime"].is_string();
            return Ok(false);
        }
        let is_alone = turn.running.replace(name.into()).is_none();
        let is_late = turn.begun.contains(HOOKS[2]);
        // A retry runs `afterReboot` again under the same lock.
        let is_first = turn.begun.insert(hook.into()) || hook == HOOKS[1];
        require(is_alone && is_first && !is_late, || format!("Hooks: {name} repeats or crosses"))?;
        turn.is_owed = hook != HOOKS[2];
        require(turn.is_owed || !turn.is_cordoned, || {
            format!("Hooks: {name} precedes the uncordon")
        })?;
        Ok(true)
    }

    pub(crate) fn reboot(&self, node: &str) -> Verdict {
        require(!self.are_used || self.turns.get(node).is_some_and(|turn| turn.may_reboot), || {
            format!("Hooks: {node} reboots, and its beforeDrain has not succeeded")
        })
    }
}

#[test]
fn the_observer_sees_a_hook_out_of_place() {
    let job = |hook: usize, status: Value| {
        let labels = json!({"osupgrade.dev/hook": HOOKS[hook], "osupgrade.dev/node": "a"});
        json!({"metadata": {"labels": labels}, "status": status})
    };
    let after_before_drain = |status: Value| {
        let mut observer = HookObserver { are_used: true, ..HookObserver::default() };
        let annotations = json!({"osupgrade.dev/claim": "{}", "osupgrade.dev/cordoned-by": "u"});
        observer.node("a", &json!({"metadata": {"annotations": annotations}})).unwrap();
        observer.job("first", &job(0, json!({}))).unwrap();
        observer.job("first", &job(0, status)).map(|_| observer)
    };
    let failed = || after_before_drain(json!({"conditions": []})).unwrap();

    assert!(after_before_drain(json!({})).err().unwrap().contains("repeats or crosses"));
    assert!(failed().job("second", &job(0, json!({}))).unwrap_err().contains("repeats"));
    assert!(
        failed().job("undo", &job(2, json!({}))).unwrap_err().contains("precedes the uncordon")
    );
    assert!(failed().reboot("a").unwrap_err().contains("has not succeeded"));
    assert!(failed().node("a", &json!({})).unwrap_err().contains("is freed before"));
}
