//! The CRDs against the last release's. Whatever they now refuse or read differently needs an upgrade
//! step in the changelog.

use std::collections::BTreeSet;
use std::fs;

use osupgrade_testbed::{json, tools};
use serde_json::Value;

use super::{fixture, read_yaml};

/// A part of a break's description, and words of its step in CHANGELOG.md.
const STEPS: [(&str, &str); 11] = [
    (
        ".catalog: rule !has(self.url) || !self.url.matches('^(?i)http:')",
        "set `spec.catalog.insecure: true`",
    ),
    (": rule dyn(self).size() > 0", "Remove `nodeSelector: {}` from your manifests"),
    (".matchLabels: rule self.size() > 0", "Remove `nodeSelector: {}` from your manifests"),
    (".matchExpressions: rule self.size() > 0", "Remove `nodeSelector: {}` from your manifests"),
    (".matchLabels: rule self.all(key, ", "Correct such a key or value"),
    (".key: rule !format.qualifiedName()", "Correct such a key or value"),
    (".matchLabels.*: ", "Correct such a key or value"),
    (".values.*: ", "Correct such a key or value"),
    (": rule self.operator != 'NotIn' ||", "Take the empty value out"),
    (".matchLabels: maxProperties 64", "Give the nodes or pods one label"),
    (".values: maxItems 1000", "Give the nodes or pods one label"),
];

/// New rules that every object of the last release passes. They restate what its schema required, or
/// are about fields that it did not have.
const HARMLESS: [&str; 7] = [
    ".gates.*: rule has(self.promQL) != has(self.object)",
    ".gates.*: rule has(self.object) == has(self.expression)",
    ".groups.*: rule !has(self.checks) ||",
    ".rollout: rule duration(self.stagingRetryInterval) == duration('0s') ||",
    ".image: rule (has(self.url) && self.url != '') != (has(self.parts) &&",
    ".image.url: default \"\"",
    ".spec: rule !has(self.switchSlot) ||",
];

/// How the schema `new` may refuse, drop or change a value that `old` took. What it cannot prove to
/// be safe counts as a break.
fn breaks(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let keys = |schema: &Value| Vec::from_iter(schema.as_object().unwrap().keys().cloned());
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut found = Vec::new();
    for key in BTreeSet::from_iter([keys(old), keys(new)].concat()) {
        let (was, is) = (&old[&key], &new[&key]);
        let is_kept = match key.as_str() {
            _ if was == is => true,
            "description" => true,
            "properties" => {
                for (name, field) in was.as_object().into_iter().flatten() {
                    match is.get(name) {
                        Some(now) => found.extend(breaks(&format!("{path}.{name}"), field, now)),
                        None => found.push(format!("{path}.{name}: removed")),
                    }
                }
                true
            }
            "items" | "additionalProperties" if was.is_object() && is.is_object() => {
                found.extend(breaks(&format!("{path}.*"), was, is));
                true
            }
            "x-kubernetes-validations" => {
                let rules = |all| list(all).into_iter().map(|rule| rule["rule"].clone());
                let added = rules(is).filter(|rule| rules(was).all(|known| known != *rule));
                found.extend(added.map(|rule| format!("{path}: rule {}", rule.as_str().unwrap())));
                true
            }
            "required" => list(is).iter().all(|name| list(was).contains(name)),
            "enum" if was.is_array() => {
                is.is_null() || list(was).iter().all(|v| list(is).contains(v))
            }
            "default" => was.as_object().is_some_and(|old| old.iter().all(|(k, v)| is[k] == *v)),
            "nullable" => *is == true,
            "pattern" | "format" => is.is_null(),
            limit if limit.starts_with("max") => {
                is.is_null() || was.is_number() && is.as_f64() > was.as_f64()
            }
            limit if limit.starts_with("min") => is.is_null() || is.as_f64() < was.as_f64(),
            _ => false,
        };
        found.extend((!is_kept).then(|| format!("{path}: {key} {is}")));
    }
    found
}

/// The breaks of one CRD: in its schemas, and in all else of its spec, such as names and columns.
fn breaks_of_crd(mut old: Value, mut new: Value) -> Vec<String> {
    let kind = old["spec"]["names"]["kind"].as_str().unwrap().to_owned();
    let schema = |crd: &mut Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    let mut found = breaks(&kind, &schema(&mut old), &schema(&mut new));
    found.extend((old["spec"] != new["spec"]).then(|| format!("{kind}: {}", new["spec"])));
    found
}

#[test]
fn every_break_has_a_step_in_the_changelog() {
    let mut found = Vec::new();
    for file in fs::read_dir(fixture("crds")).unwrap().map(Result::unwrap) {
        let current = tools::repository().join("crds").join(file.file_name());
        found.extend(breaks_of_crd(read_yaml(file.path()).remove(0), read_yaml(current).remove(0)));
    }
    let known = Vec::from_iter(STEPS.map(|(part, _)| part).into_iter().chain(HARMLESS));
    for part in &known {
        assert!(found.iter().any(|text| text.contains(part)), "no break has {part:?} any more");
    }
    found.retain(|text| !known.iter().any(|part| text.contains(part)));
    assert!(found.is_empty(), "undo these, or add a step to CHANGELOG.md and to STEPS: {found:#?}");

    let changelog = fs::read_to_string(tools::repository().join("CHANGELOG.md")).unwrap();
    for (part, step) in STEPS {
        assert!(changelog.contains(step), "CHANGELOG.md lacks {step:?}, the step for {part:?}");
    }
}

#[test]
fn the_comparison_tells_a_stricter_schema_from_a_looser_one() {
    let field = |schema| json!({"properties": {"a": {"items": schema}}});
    let rule = json!({"x-kubernetes-validations": [{"rule": "self > 1"}]});
    for (loose, strict, named) in [
        (field(json!({})), json!({"properties": {}}), "x.a: removed"),
        (field(json!({})), field(json!({"maxLength": 5})), "x.a.*: maxLength 5"),
        (json!({"maximum": 9}), json!({"maximum": 5}), "x: maximum 5"),
        (json!({}), json!({"minItems": 1}), "x: minItems 1"),
        (json!({"enum": [1, 2]}), json!({"enum": [1]}), "x: enum [1]"),
        (json!({}), json!({"required": ["a"]}), r#"x: required ["a"]"#),
        (
            json!({"default": {"a": 1, "b": 2}}),
            json!({"default": {"a": 1}}),
            r#"x: default {"a":1}"#,
        ),
        (json!({}), rule, "x: rule self > 1"),
    ] {
        assert_eq!(breaks("x", &loose, &strict), [named]);
        assert_eq!(breaks("x", &strict, &loose), [""; 0], "{named}");
    }
    assert_eq!(breaks("x", &json!({"type": "string"}), &json!({"type": "integer"})).len(), 1);
}
