//! Reading, writing and waiting on objects, as an administrator.

use std::panic::Location;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use serde_json::{Value, json};

use crate::wait::{Object, Recording, watch_until};
use crate::{Bed, Published, catalog, objects, wait_until};

/// Objects of any kind. A name finds a namespaced object in whichever namespace it is.
impl Bed {
    /// Applies YAML or JSON documents. The default namespace is `default`.
    pub async fn apply(&self, manifests: impl ToString) {
        objects::apply_yaml(&self.client, &manifests.to_string()).await.expect("the apply works");
    }

    /// The API of a kind, across all namespaces.
    pub fn api<K: Object>(&self) -> Api<K> {
        Api::all(self.client())
    }

    pub async fn list<K: Object>(&self) -> Vec<K> {
        self.select("").await
    }

    pub async fn find<K: Object>(&self, name: &str) -> Option<K> {
        self.select(&format!("metadata.name={name}")).await.pop()
    }

    pub async fn get<K: Object>(&self, name: &str) -> K {
        self.find(name).await.unwrap_or_else(|| panic!("there is no {} {name}", K::kind(&())))
    }

    /// Applies a JSON merge patch.
    pub async fn patch<K: Object>(&self, name: &str, patch: Value) -> K {
        self.try_patch(name, patch).await.expect("the patch is accepted")
    }

    pub async fn try_patch<K: Object>(&self, name: &str, patch: Value) -> kube::Result<K> {
        let params = PatchParams::default().validation_strict();
        let request = self.requests::<K>(name).await.patch(name, &params, &Patch::Merge(patch));
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    /// Applies a JSON merge patch to the object's `status`.
    pub async fn patch_status<K: Object>(&self, name: &str, status: Value) -> K {
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"status": status})));
        let request =
            self.requests::<K>(name).await.patch_subresource("status", name, &params, &patch);
        self.client.request(request.expect("a valid name")).await.expect("the patch is accepted")
    }

    /// Asks for the deletion, and does not wait for finalizers.
    pub async fn delete<K: Object>(&self, name: &str) {
        let request = self.requests::<K>(name).await.delete(name, &DeleteParams::default());
        self.client.request_text(request.expect("a valid name")).await.expect("the delete works");
    }

    /// Watches the object, which need not exist yet, until `holds`. Returns that state of it.
    #[track_caller]
    pub fn wait_for<K: Object>(
        &self,
        name: &str,
        holds: impl Fn(&K) -> bool,
    ) -> impl Future<Output = K> {
        watch_until(self.api(), format!("metadata.name={name}"), holds, Location::caller())
    }

    pub async fn wait_until_gone<K: Object>(&self, name: &str) {
        let what = format!("{} {name} to go", K::kind(&()));
        wait_until(&what, async || self.find::<K>(name).await.is_none()).await;
    }

    pub async fn record<K: Object>(&self) -> Recording<K> {
        Recording::start(self.api()).await
    }

    async fn select<K: Object>(&self, fields: &str) -> Vec<K> {
        let found = self.api().list(&ListParams::default().fields(fields)).await;
        found.expect("the API server lists").items
    }

    async fn requests<K: Object>(&self, name: &str) -> kube::core::Request {
        let namespace = self.get::<K>(name).await.namespace();
        kube::core::Request::new(K::url_path(&(), namespace.as_deref()))
    }
}

/// Upgrades, their OSUpgradeProgresses, and nodes. Phases and reasons are spelled as users see them.
impl Bed {
    /// Applies an OSUpgrade to `image`, with an inline catalog. `spec` is merged over that.
    pub async fn upgrade(&self, name: &str, image: &Published, spec: Value) {
        let mut full = json!({"desiredVersion": image.version, "catalog": {"inline": catalog([image.entry()])}});
        objects::merge(&mut full, &spec);
        self.apply_ours("OSUpgrade", name, full).await;
    }

    /// Applies an OSUpgradeProgress by hand, named as its node is. `spec` is merged over that.
    pub async fn progress_by_hand(&self, node: &str, parent: &str, spec: Value) {
        let mut full = json!({"nodeName": node, "sourceRef": {"name": parent}});
        objects::merge(&mut full, &spec);
        self.apply_ours("OSUpgradeProgress", node, full).await;
    }

    pub async fn patch_upgrade(&self, name: &str, spec: Value) -> OSUpgrade {
        self.patch(name, json!({"spec": spec})).await
    }

    /// Waits for a phase of the upgrade's current generation.
    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: &str) -> impl Future<Output = OSUpgrade> {
        self.wait_for(name, move |upgrade: &OSUpgrade| is_current_and(upgrade, phase))
    }

    /// Waits for text in the message of the upgrade's current generation.
    #[track_caller]
    pub fn wait_for_message(&self, name: &str, text: &str) -> impl Future<Output = OSUpgrade> {
        self.wait_for(name, move |upgrade: &OSUpgrade| {
            is_current(upgrade)
                && status(upgrade)["message"].as_str().is_some_and(|m| m.contains(text))
        })
    }

    /// The node's one OSUpgradeProgress.
    pub async fn progress(&self, node: &str) -> OSUpgradeProgress {
        let mut progresses = self.select(&format!("spec.nodeName={node}")).await;
        assert_eq!(progresses.len(), 1, "{node} should have one OSUpgradeProgress");
        progresses.remove(0)
    }

    /// Watches the node's OSUpgradeProgresses until one satisfies `holds`.
    #[track_caller]
    pub fn wait_for_progress(
        &self,
        node: &str,
        holds: impl Fn(&OSUpgradeProgress) -> bool,
    ) -> impl Future<Output = OSUpgradeProgress> {
        watch_until(self.api(), format!("spec.nodeName={node}"), holds, Location::caller())
    }

    /// Waits for a phase of an OSUpgradeProgress's current generation.
    #[track_caller]
    pub fn wait_for_progress_phase(
        &self,
        node: &str,
        phase: &str,
    ) -> impl Future<Output = OSUpgradeProgress> {
        self.wait_for_progress(node, move |progress| is_current_and(progress, phase))
    }

    pub async fn is_cordoned(&self, node: &str) -> bool {
        cordoned(&self.get(node).await)
    }

    #[track_caller]
    pub fn wait_for_cordon(&self, node: &str, wanted: bool) -> impl Future<Output = Node> {
        self.wait_for(node, move |node| cordoned(node) == wanted)
    }

    /// The events about our two kinds.
    pub async fn events(&self) -> Vec<Event> {
        let mut events = self.list::<Event>().await;
        events.retain(|event| {
            let kind = event.regarding.as_ref().and_then(|object| object.kind.as_deref());
            kind.is_some_and(|kind| kind.starts_with("OSUpgrade"))
        });
        events
    }

    async fn apply_ours(&self, kind: &str, name: &str, spec: Value) {
        let version = "osupgrade.dev/v1alpha1";
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        objects::apply(&self.client, &object).await.expect("the apply works");
    }
}

/// The object's status, as JSON.
pub fn status(object: &impl Object) -> Value {
    serde_json::to_value(object).expect("an object serializes")["status"].take()
}

/// The condition of this type in an upgrade's or an OSUpgradeProgress's status.
pub fn condition(object: &impl Object, kind: &str) -> Option<Condition> {
    let conditions: Vec<Condition> =
        serde_json::from_value(status(object)["conditions"].take()).ok()?;
    conditions.into_iter().find(|condition| condition.type_ == kind)
}

pub fn cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

fn is_current(object: &impl Object) -> bool {
    status(object)["observedGeneration"].as_i64() == object.meta().generation
}

fn is_current_and(object: &impl Object, phase: &str) -> bool {
    status(object)["phase"] == phase && is_current(object)
}
