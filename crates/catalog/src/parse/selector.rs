//! A risk's `nodeSelector`. One with a slip in it would match no node, and so hold nothing back.

use super::field::Field;
use crate::Problem;
use crate::{Operator, Requirement, Selector, label};

pub(super) fn selector(field: &Field) -> Result<Selector, Problem> {
    let mut record = field.record()?;
    let mut requirements = record.list("matchExpressions", requirement)?;
    if let Some(labels) = record.take_even_if_blank("matchLabels")? {
        let pairs = if labels.is_null() { Vec::new() } else { labels.pairs()? };
        if pairs.is_empty() {
            return Err(labels.problem(
                "it is empty; name a label, or leave `nodeSelector` out to mean all nodes",
            ));
        }
        for (key, field) in pairs {
            let operator = Operator::In(vec![label_value(&field)?]);
            requirements.push(Requirement { key: label_key(key, &field)?, operator });
        }
    }
    record.refuse_the_rest("this is a label selector: put labels under `matchLabels`")?;
    Ok(Selector(requirements))
}

fn requirement(item: &Field) -> Result<Requirement, Problem> {
    let mut record = item.record()?;
    let key = record.require("key")?;
    let key = label_key(key.text()?, &key)?;
    let name = record.require("operator")?;
    let values = record.list("values", label_value)?;
    let operator = match (name.text()?.to_ascii_lowercase().as_str(), values.is_empty()) {
        ("in", false) => Operator::In(values),
        ("notin", false) => Operator::NotIn(values),
        ("exists", true) => Operator::Exists,
        ("doesnotexist", true) => Operator::DoesNotExist,
        _ => {
            return Err(name
                .problem("expected In or NotIn with `values`, or Exists or DoesNotExist without"));
        }
    };
    record.refuse_the_rest("unknown field; expected key, operator and values")?;
    Ok(Requirement { key, operator })
}

fn label_key(key: &str, field: &Field) -> Result<String, Problem> {
    if !label::is_key(key) {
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
        value if label::is_value(value) => Ok(value.to_owned()),
        _ => {
            Err(field
                .problem("no label can have this value; look for a missing comma or curly quotes"))
        }
    }
}
