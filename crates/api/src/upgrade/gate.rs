use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::NAME_PATTERN;
use crate::{Duration, LabelSelector};

/// A condition for each node's turn: a Prometheus query, or an expression over objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.promQL) != has(self.object)",
    "message": "a gate needs exactly one of promQL and object",
}, {
    "rule": "has(self.object) == has(self.expression)",
    "message": "object and expression go together",
}]))]
pub struct Gate {
    /// What the status calls it.
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub name: String,
    /// A query for the controller's Prometheus. It passes when its result is not empty, so write
    /// one that returns nothing when there is no data. One that cannot be evaluated, or is answered
    /// with warnings, blocks.
    #[serde(default, rename = "promQL", skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 4096))]
    pub prom_ql: String,
    /// The objects that expression is about. If there is none, the gate blocks. The controller needs
    /// the right to read them, which the chart's gates.readRules gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<GateObject>,
    /// A CEL expression that must be true for each of the objects. It sees one as `object`, and the
    /// Node whose turn it would be as `node`. One that cannot be evaluated blocks.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 4096))]
    pub expression: String,
    /// For how long the gate must have passed. For an expression this counts from when the
    /// controller first saw it true, and starts again under a new leader.
    #[serde(default, rename = "for")]
    pub for_: Duration,
    /// Let nodes that go back to allowDowngradeTo pass this gate. Set it on a gate that the bad
    /// release itself would close, such as one on alerts.
    #[serde(default, rename = "skipOnRollback")]
    pub skip_on_rollback: bool,
}

/// One object by its name, those that a selector matches, or with neither all of a kind.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.name) && has(self.selector))",
    "message": "give a name or a selector, not both",
}]))]
pub struct GateObject {
    /// As in the object's manifest, such as ceph.rook.io/v1.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,
    /// As in the object's manifest, such as CephCluster. It may not be Secret.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Where the objects are. A name needs it, if the kind has namespaces. Otherwise, absent means
    /// all namespaces.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: String,
    /// The name of the one object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The labels of the objects, as a label selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}
