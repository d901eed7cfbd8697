use std::hash::{Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happens when more than maxFailures nodes have failed after trying the new image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

/// The controller's decision to take nodes back from a version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RollbackStatus {
    /// The target that failed.
    pub from: String,
    /// The version that nodes go back to. It is empty if that differs by node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub to: String,
    /// Why the first node failed, in one word.
    pub reason: String,
    /// That node, and the cause in full.
    pub message: String,
    /// When it was decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// spec.retryNonce at that time. Another one ends the rollback, and tries the target again.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub retry_nonce: String,
}

/// By hand, since `Time` has no `Hash`.
impl Hash for RollbackStatus {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.from, &self.retry_nonce).hash(hasher);
    }
}

/// Says that nodes were taken back from a version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolledBack {
    /// The values that spec.retryNonce had meanwhile. While it has one of them, no approval of the
    /// version counts.
    pub retry_nonces: Vec<String>,
}
