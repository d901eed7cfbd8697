//! Label selectors, from `-l` and from files. One that an unset variable has emptied is refused,
//! since it would select every node.

use anyhow::{Context, Result, ensure};
use osupgrade_api::{LabelOperator, LabelRequirement, LabelSelector};
use osupgrade_catalog::{is_label_key, is_label_value};
use serde_json::Value;

/// The fields of a spec that hold a selector, or a list of them.
const FIELDS: [&str; 5] =
    ["nodeSelector", "skipPods", "skipPodsAnyOf", "waitForPods", "waitForPodsAnyOf"];

/// Reads a selector as `kubectl -l` takes it.
pub(crate) fn parse(text: &str) -> Result<LabelSelector> {
    ensure!(
        !text.trim().is_empty(),
        "it is empty; is a variable unset? Without -l, a new OSUpgrade has all nodes"
    );
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let mut selector = LabelSelector::default();
    for term in terms.map(str::trim) {
        let requirement = requirement(term).with_context(|| {
            format!(
                "cannot read {term:?}; expected key=value, key!=value, key, !key or `key in (a,b)`"
            )
        })?;
        let key = &requirement.key;
        ensure!(
            !requirement.values.contains(&String::new()),
            "{term:?} has an empty value; is a variable unset? `{key}` selects the nodes that have \
             the label, and `!{key}` the others"
        );
        check_label(key, &requirement.values)?;
        selector.match_expressions.push(requirement);
    }
    Ok(selector)
}

fn requirement(term: &str) -> Option<LabelRequirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').collect();
        match head.trim_end().split_once(' ').map(|(key, word)| (key, word.trim()))? {
            (key, "in") => (key, LabelOperator::In, values),
            (key, "notin") => (key, LabelOperator::NotIn, values),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, LabelOperator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, LabelOperator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, LabelOperator::DoesNotExist, Vec::new())
    } else {
        (term, LabelOperator::Exists, Vec::new())
    };
    let values = values.into_iter().map(|value| value.trim().to_owned()).collect();
    Some(LabelRequirement { key: key.trim().to_owned(), operator, values })
}

/// Checks every selector under `value`, which is at `path` in a manifest. It takes the manifest as
/// it was written, because decoding loses the difference between a blank field and an absent one.
pub(crate) fn check_manifest(path: &str, value: &Value) -> Result<()> {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        check_manifest(&format!("{path}[{index}]"), item)?;
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        if FIELDS.contains(&name.as_str()) {
            let selectors = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
            selectors.iter().try_for_each(check_selector).context(path)?;
        } else {
            check_manifest(&path, field)?;
        }
    }
    Ok(())
}

fn check_selector(written: &Value) -> Result<()> {
    let is_blank = |value: &Value| {
        value.is_null()
            || value
                .as_object()
                .is_some_and(|map| map.is_empty() || map.values().any(Value::is_null))
            || value.as_array().is_some_and(Vec::is_empty)
    };
    let mut parts = written.as_object().into_iter().flat_map(|parts| parts.values());
    ensure!(
        !is_blank(written) && !parts.any(is_blank),
        "the selector, or a part of it, is empty; is a variable unset? Fill it in, or leave it out"
    );
    let selector: LabelSelector = serde_json::from_value(written.clone())?;
    for (key, value) in selector.match_labels {
        check_label(&key, &[value])?;
    }
    for LabelRequirement { key, operator, values } in selector.match_expressions {
        check_label(&key, &values)?;
        let is_void = values.is_empty() || values.contains(&String::new());
        ensure!(
            operator != LabelOperator::NotIn || !is_void,
            "NotIn has an empty value for {key}; is a variable unset?"
        );
    }
    Ok(())
}

/// Kubernetes' syntax of labels. A key that no label can have matches every node under `NotIn`.
fn check_label(key: &str, values: &[String]) -> Result<()> {
    ensure!(
        is_label_key(key),
        "no label can have the key {key:?}; a key looks like site or example.com/site"
    );
    for value in values {
        ensure!(is_label_value(value), "no label can have the value {value:?}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_kubectl() {
        let labels =
            [("disk".into(), "ssd".into()), ("example.com/rack".into(), "a".into())].into();
        for (text, selected) in [
            ("disk=ssd", true),
            ("disk==ssd, example.com/rack in (a, b), !gpu", true),
            ("disk!=ssd", false),
            ("disk notin (hdd,tape),gpu", false),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), selected, "{text}");
        }
    }

    #[test]
    fn an_empty_or_mistyped_selector_does_not_select_all() {
        let mistyped =
            ["disk: ssd", "=ssd", "disk in (a", "disk=ssd,", "disk is (a)", "!a/b/c", "!-a"];
        let unset = ["", " ", "site=", "site!=", "site notin ()", "site in (a,)", "site!=$SITE"];
        for text in mistyped.into_iter().chain(unset) {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_manifests_blank_or_impossible_selector_is_named() {
        let check = |spec: &str| check_manifest("spec", &serde_saphyr::from_str(spec).unwrap());
        for (spec, path) in [
            ("nodeSelector:", "spec.nodeSelector"),
            ("nodeSelector: {}", "spec.nodeSelector"),
            ("nodeSelector: {matchLabels: {site: , tier: edge}}", "spec.nodeSelector"),
            ("nodeSelector: {matchLabels: {'site=a': b}}", "spec.nodeSelector"),
            ("drain: {skipPodsAnyOf: [{matchLabels: {a: b}}, {}]}", "spec.drain.skipPodsAnyOf"),
            ("drain: {skipPods: {matchExpressions: []}}", "spec.drain.skipPods"),
            (
                "rollout: {groups: [{nodeSelector: {matchLabels: {}}}]}",
                "spec.rollout.groups[0].nodeSelector",
            ),
        ] {
            assert_eq!(check(spec).unwrap_err().to_string(), path, "{spec}");
        }
        check("nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ''}}").unwrap();
        check("rollout: {groups: [{name: rest}]}").unwrap();
    }
}
