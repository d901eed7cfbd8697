use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::NAME_PATTERN;
use crate::{Duration, GateObject};

/// A condition for each node's soak: a pair of Prometheus queries, or an expression over objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.promQL) != has(self.object)",
    "message": "a check needs exactly one of promQL and object",
}, {
    "rule": "has(self.object) == has(self.expression)",
    "message": "object and expression go together",
}, {
    "rule": "has(self.promQL) || !has(self.failWhen)",
    "message": "failWhen goes with promQL, which shows that there is data",
}]))]
pub struct Check {
    /// What the status calls it.
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub name: String,
    /// A query for the controller's Prometheus, in which $node is the node's name. The soak does not
    /// end while it returns nothing. It never fails the node.
    #[serde(default, rename = "promQL", skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 4096))]
    pub prom_ql: String,
    /// A query like promQL. If it returns something for all of `for`, the node fails.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 4096))]
    pub fail_when: String,
    /// The objects that expression is about. The soak does not end while there is none. The
    /// controller needs the right to read them, which the chart's gates.readRules gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<GateObject>,
    /// A CEL expression that must be true for each of the objects. It sees one as `object`, and the
    /// soaking Node as `node`. If it is false for all of `for`, the node fails.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 4096))]
    pub expression: String,
    /// For how long failWhen must return something, or expression be false, before the node fails.
    /// Time before the node's release does not count.
    #[serde(default, rename = "for")]
    pub for_: Duration,
}

/// The API server estimates what a selector's rules cost for all checks of all groups together, and
/// refuses the CRD if each may have as many requirements as other selectors.
pub(crate) fn shorten_selector(schema: &mut JSONSchemaProps) {
    let is_check = schema.properties.as_ref().is_some_and(|fields| fields.contains_key("failWhen"));
    let path = ["object", "selector", "matchExpressions"];
    let found =
        path.iter().try_fold(schema, |parent, name| parent.properties.as_mut()?.get_mut(*name));
    if let Some(requirements) = found.filter(|_| is_check) {
        requirements.max_items = Some(8);
    }
}
