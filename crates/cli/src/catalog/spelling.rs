//! How new values and entries are written in a catalog's text, as YAML or as JSON.

use serde_json::Value;

use super::outline::{Kind, Node};
use crate::entry::{Entry, Field};

/// A value, quoted if the file may be JSON or if YAML needs it.
pub(super) fn word(root: &Node, text: &str) -> String {
    if root.kind == Kind::Block { scalar(&text.into()) } else { Value::from(text).to_string() }
}

pub(super) fn key_word(root: &Node, name: &str) -> String {
    let is_word = name.len() > 3 && name.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_plain = is_word && !matches!(name, "null" | "true" | "false");
    if root.kind == Kind::Block && is_plain { name.to_owned() } else { word(root, name) }
}

pub(super) fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// An item of a block list, in whole lines.
pub(super) fn yaml(entry: &Entry, indent: &str) -> String {
    format!("{indent}- {}", yaml_map(entry, &format!("{indent}  ")).trim_start())
}

fn yaml_map(map: &Entry, indent: &str) -> String {
    let lines = |(key, field): &(String, Field)| match field {
        Field::Value(value) => format!("{indent}{key}: {}\n", scalar(value)),
        Field::Map(map) => format!("{indent}{key}:\n{}", yaml_map(map, &format!("{indent}  "))),
    };
    map.0.iter().map(lines).collect()
}

fn scalar(value: &Value) -> String {
    value.as_str().filter(|text| is_plain(text)).map_or(value.to_string(), Into::into)
}

/// Whether every YAML reader takes this for text, without quotes.
fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.contains(|c: char| c.is_ascii_digit() || c == '/')
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/+=@".contains(c))
}

/// The first item of a flow list, whose bracket is between `before` and `inside`.
pub(super) fn json(entry: &Entry, before: &str, inside: &str) -> String {
    let outer = indent_of(before.rsplit('\n').next().unwrap_or_default());
    let step = if outer.is_empty() { "  " } else { outer };
    let end = if inside.trim_start().starts_with(']') { format!("\n{outer}") } else { ",".into() };
    format!("\n{outer}{step}{}{end}", json_map(entry, &format!("{outer}{step}"), step))
}

fn json_map(map: &Entry, indent: &str, step: &str) -> String {
    let inner = format!("{indent}{step}");
    let pair = |(key, field): &(String, Field)| match field {
        Field::Value(value) => format!("\n{inner}\"{key}\": {value}"),
        Field::Map(map) => format!("\n{inner}\"{key}\": {}", json_map(map, &inner, step)),
    };
    format!("{{{}\n{indent}}}", Vec::from_iter(map.0.iter().map(pair)).join(","))
}
