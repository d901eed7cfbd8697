//! Known problems of a release, and the nodes that they concern.

use std::collections::BTreeMap;

/// A known problem that holds an upgrade until `acceptRisks` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Risk {
    pub name: String,
    pub message: String,
    pub url: Option<String>,
    pub node_selector: Selector,
}

/// A label selector, with `matchLabels` turned into requirements. An empty one matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operator {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, operator }| {
            let value = labels.get(key);
            match operator {
                Operator::In(values) => value.is_some_and(|value| values.contains(value)),
                Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }
}
