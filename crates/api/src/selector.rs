use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// A Pod-style selector (`disk: ssd`) would be pruned into an empty one, which selects everything.
// So the schema keeps unknown keys, for its rule to count and refuse.
/// A label selector. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(
    !deny_unknown_fields,
    extend("x-kubernetes-preserve-unknown-fields" = true, "x-kubernetes-map-type" = "atomic"),
    extend("x-kubernetes-validations" = [{
        "rule": "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)",
        "message": "a label selector has only matchLabels and matchExpressions: write {matchLabels: {key: value}}",
    }]),
)]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct LabelRequirement {
    /// The label's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: LabelOperator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a label is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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
