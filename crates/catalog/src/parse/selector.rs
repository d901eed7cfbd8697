//! A risk's `nodeSelector`. One with a slip in it would match no node, and so hold nothing back.

use std::collections::BTreeMap;

use osupgrade_api::{LabelOperator, LabelRequirement, LabelSelector};

use super::field::Field;
use crate::{Problem, is_label_key, is_label_value};

pub(super) fn selector(field: &Field) -> Result<LabelSelector, Problem> {
    let mut record = field.record()?;
    let match_expressions = record.list("matchExpressions", requirement)?;
    let mut match_labels = BTreeMap::new();
    if let Some(labels) = record.take_even_if_blank("matchLabels")? {
        let pairs = if labels.is_null() { Vec::new() } else { labels.pairs()? };
        if pairs.is_empty() {
            return Err(labels.problem(
                "it is empty; name a label, or leave `nodeSelector` out to mean all nodes",
            ));
        }
        for (key, field) in pairs {
            match_labels.insert(label_key(key, &field)?, label_value(&field)?);
        }
    }
    record.refuse_the_rest("this is a label selector: put labels under `matchLabels`")?;
    Ok(LabelSelector { match_labels, match_expressions })
}

fn requirement(item: &Field) -> Result<LabelRequirement, Problem> {
    let mut record = item.record()?;
    let key = record.require("key")?;
    let key = label_key(key.text()?, &key)?;
    let name = record.require("operator")?;
    let values = record.list("values", label_value)?;
    let operator = match (name.text()?.to_ascii_lowercase().as_str(), values.is_empty()) {
        ("in", false) => LabelOperator::In,
        ("notin", false) => LabelOperator::NotIn,
        ("exists", true) => LabelOperator::Exists,
        ("doesnotexist", true) => LabelOperator::DoesNotExist,
        _ => {
            return Err(name
                .problem("expected In or NotIn with `values`, or Exists or DoesNotExist without"));
        }
    };
    record.refuse_the_rest("unknown field; expected key, operator and values")?;
    Ok(LabelRequirement { key, operator, values })
}

fn label_key(key: &str, field: &Field) -> Result<String, Problem> {
    if !is_label_key(key) {
        return Err(
            field.problem("no label can have this key; expected `nic` or `example.com/nic`")
        );
    }
    Ok(key.to_owned())
}

fn label_value(field: &Field) -> Result<String, Problem> {
    match field.text()? {
        _ if field.is_null() => {
            Err(field.problem("the value is missing; for a label with an empty value, write \"\""))
        }
        value if is_label_value(value) => Ok(value.to_owned()),
        _ => {
            Err(field
                .problem("no label can have this value; look for a missing comma or curly quotes"))
        }
    }
}
