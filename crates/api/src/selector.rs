use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a label's value may look like.
const VALUE_PATTERN: &str = "^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$";

// The API server drops what a schema does not know, so a Pod-style selector (`disk: ssd`) would
// become an empty one. This schema keeps unknown keys, so that its first rule can count them.
//
// The other rules refuse what a template leaves behind when a variable is unset. The API server
// applies a rule only to values that change, so objects stored before the rule still work.
/// A label selector. It needs at least one label or requirement.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(
    !deny_unknown_fields,
    extend("x-kubernetes-preserve-unknown-fields" = true, "x-kubernetes-map-type" = "atomic"),
    extend("x-kubernetes-validations" = [{
        "rule": "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)",
        "message": "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}",
    }, {
        "rule": "dyn(self).size() > 0",
        "message": "an empty selector would match everything; is a variable unset? Give it a label, or leave the selector out",
    }]),
)]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 64,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": VALUE_PATTERN, "nullable": true},
        "x-kubernetes-validations" = [{
            "rule": "self.size() > 0",
            "message": "an empty matchLabels would match everything; is a variable unset? Give it a label, or leave it out",
        }, {
            "rule": "self.all(key, type(self[key]) == string)",
            "message": "a label in matchLabels has a blank value; is a variable unset? For a label whose value is empty, write ''",
        }, {
            "rule": "self.all(key, !format.qualifiedName().validate(key).hasValue())",
            "message": "matchLabels has a key that no label can have; a key looks like site or example.com/site",
        }],
    ))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = [{
        "rule": "self.size() > 0",
        "message": "an empty matchExpressions would match everything; give it a requirement, or leave it out",
    }]))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// Lets a blank selector, or a blank part of one, reach the rules above and the chart's admission
/// policy as `null`. Otherwise the API server drops it, and more is selected than was meant.
pub(crate) fn keep_blanks(schema: &mut JSONSchemaProps) {
    let is_selector = |schema: &JSONSchemaProps| {
        schema.properties.as_ref().is_some_and(|fields| fields.contains_key("matchLabels"))
    };
    let in_selector = is_selector(schema);
    for field in schema.properties.iter_mut().flat_map(|fields| fields.values_mut()) {
        if in_selector || is_selector(field) {
            field.nullable = Some(true);
        }
    }
}

/// A requirement on one label.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}, {
    "rule": "self.operator != 'NotIn' || !has(self.values) || !('' in self.values)",
    "message": "NotIn with an empty value would match nearly everything; is a variable unset? For nodes without a label, use DoesNotExist",
}]))]
pub struct LabelRequirement {
    /// The label's key.
    #[schemars(length(min = 1, max = 317), extend("x-kubernetes-validations" = [{
        "rule": "!format.qualifiedName().validate(self).hasValue()",
        "message": "no label can have this key; a key looks like site or example.com/site",
    }]))]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: LabelOperator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(max = 63), pattern(VALUE_PATTERN)))]
    pub values: Vec<String>,
}

/// How a label is compared.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[non_exhaustive]
pub enum LabelOperator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }
}

impl LabelRequirement {
    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            LabelOperator::In => listed,
            LabelOperator::NotIn => !listed,
            LabelOperator::Exists => value.is_some(),
            LabelOperator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let labels = BTreeMap::from([("disk".to_owned(), "ssd".to_owned())]);
        for (selector, selected) in [
            ("{}", true),
            ("matchLabels: {disk: ssd}", true),
            ("matchLabels: {disk: ssd, rack: a}", false),
            ("matchExpressions: [{key: disk, operator: In, values: [hdd, ssd]}]", true),
            ("matchExpressions: [{key: disk, operator: NotIn, values: [ssd]}]", false),
            ("matchExpressions: [{key: rack, operator: NotIn, values: [a]}]", true),
            ("matchExpressions: [{key: rack, operator: Exists}]", false),
            ("matchExpressions: [{key: rack, operator: DoesNotExist}]", true),
        ] {
            let parsed: LabelSelector = serde_saphyr::from_str(selector).unwrap();
            assert_eq!(parsed.matches(&labels), selected, "{selector}");
        }
    }

    #[test]
    fn a_pod_style_selector_is_not_read_as_all_nodes() {
        assert!(serde_saphyr::from_str::<LabelSelector>("disk: ssd").is_err());
    }
}
