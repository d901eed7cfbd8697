//! The chart's service accounts, which the programs under test run as.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::process::blocking;
use crate::{Bed, NAMESPACE, objects, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Controller,
    Agent,
}

impl Account {
    pub(super) const ALL: [Self; 2] = [Self::Controller, Self::Agent];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "osupgrade-controller",
            Self::Agent => "osupgrade-agent",
        }
    }

    pub fn user(self) -> String {
        format!("system:serviceaccount:{NAMESPACE}:{}", self.name())
    }

    /// A token. One that is bound to a Node names it just as the token of a pod there would.
    pub async fn token(self, client: &Client, node: Option<&Node>) -> Result<String> {
        let bound = node.map(|node| {
            json!({"apiVersion": "v1", "kind": "Node", "name": node.name_any(), "uid": node.uid()})
        });
        let request = json!({"spec": {"expirationSeconds": 30 * 86_400, "boundObjectRef": bound}});
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), NAMESPACE);
        let reply: Value = accounts
            .create_subresource("token", self.name(), &PostParams::default(), &request)
            .await?;
        Ok(reply["status"]["token"].as_str().context("the reply has no token")?.to_owned())
    }

    /// A client with such a token.
    pub async fn client(self, bed: &Bed, node: Option<&Node>) -> Client {
        let token = self.token(&bed.client(), node).await.expect("a token");
        let path = bed.new_directory("account").join("kubeconfig");
        let kubeconfig = bed.cluster().endpoint(None).kubeconfig(&json!({"token": token}));
        std::fs::write(&path, kubeconfig).expect("the scratch directory is writable");
        super::connect(&path).await.expect("a client")
    }
}

/// Installs the chart's accounts, roles and admission policy, without its workloads. Hooks may run in
/// the namespace `default`.
pub(super) async fn install(client: &Client) -> Result<()> {
    let manifests = blocking(|| {
        let mut helm = tools::HELM.command("helm")?;
        helm.args(["template", "osupgrade", "--namespace", NAMESPACE]);
        helm.args(["--show-only=templates/rbac.yaml", "--show-only=templates/policy.yaml"]);
        helm.args(["--show-only=templates/hooks.yaml", "--set=hooks.namespaces={default}"]);
        tools::run(helm.arg(tools::repository().join("charts/osupgrade")))
    });
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    objects::apply(client, &namespace).await?;
    objects::apply_yaml(client, &manifests.await?).await
}
