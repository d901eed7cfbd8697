//! Puts an entry at the top of a catalog's `images`. The rest of the text stays as it is, with
//! its comments, its order and its unquoted `1.10`.

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

pub(super) type Entry = Vec<(&'static str, Value)>;

pub(super) fn insert(text: &str, entry: &Entry) -> Option<String> {
    let (mark, text) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let list = find_list(text)?;
    let (before, rest) = text.split_at(list.start);
    let (before, added, after) = match rest.strip_prefix('[') {
        Some(inside) if list.in_block_map && inside.starts_with(']') => {
            let indent = format!("{}  ", indent_of(before.rsplit('\n').next()?));
            (before.trim_end(), format!("\n{}", yaml(entry, &indent).trim_end()), &inside[1..])
        }
        Some(inside) => (&text[..=list.start], json(entry, before, inside), inside),
        None => {
            // Right below the key, so that a comment stays with the entry that it is about.
            let (before, after) = text.split_at(list.key + text[list.key..].find('\n')? + 1);
            let item = after.lines().find(|line| line.trim_start().starts_with('-'))?;
            (before, yaml(entry, indent_of(item)), after)
        }
    };
    let added = if text.contains("\r\n") { added.replace('\n', "\r\n") } else { added };
    Some([mark, before, &added, after].concat())
}

/// Byte offsets of the key `images` and of its value.
struct List {
    key: usize,
    start: usize,
    in_block_map: bool,
}

fn find_list(text: &str) -> Option<List> {
    let (mut depth, mut key, mut in_block_map) = (0, None, false);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let start = span.start.byte_offset()?;
        match (event, key) {
            (Event::SequenceStart(..), Some(key)) if depth == 1 => {
                return Some(List { key, start, in_block_map });
            }
            (Event::MappingStart(style, ..) | Event::SequenceStart(style, ..), _) => {
                in_block_map |= depth == 0 && style == StructureStyle::Block;
                depth += 1;
            }
            (Event::MappingEnd | Event::SequenceEnd, _) => depth -= 1,
            (Event::Scalar(name, ..), _) if depth == 1 => {
                key = name.eq_ignore_ascii_case("images").then_some(start);
            }
            _ => {}
        }
    }
    None
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

fn yaml(entry: &Entry, indent: &str) -> String {
    let line = |(index, (key, value)): (usize, &(&str, Value))| {
        let dash = if index == 0 { '-' } else { ' ' };
        let nested = |(key, value)| format!("\n{indent}    {key}: {}", scalar(value));
        let value = match value.as_object() {
            Some(fields) => fields.iter().map(nested).collect(),
            None => format!(" {}", scalar(value)),
        };
        format!("{indent}{dash} {key}:{value}\n")
    };
    entry.iter().enumerate().map(line).collect()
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

fn json(entry: &Entry, before: &str, inside: &str) -> String {
    let outer = indent_of(before.rsplit('\n').next().unwrap_or_default());
    let step = if outer.is_empty() { "  " } else { outer };
    let field = |(key, value): &(&str, Value)| format!("\n{outer}{step}{step}\"{key}\": {value}");
    let fields = entry.iter().map(field).collect::<Vec<_>>().join(",");
    let end = if inside.trim_start().starts_with(']') { format!("\n{outer}") } else { ",".into() };
    format!("\n{outer}{step}{{{fields}\n{outer}{step}}}{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_added_in_the_style_of_the_file() {
        let entry = vec![("version", "1.10".into()), ("url", "https://example.com/a".into())];
        let yaml = |indent: &str| {
            format!("{indent}- version: \"1.10\"\n{indent}  url: https://example.com/a\n")
        };
        let json = "\n    {\n      \"version\": \"1.10\",\n      \"url\": \"https://example.com/a\"\n    }";
        for (before, added, after) in [
            ("blocked: [é]\nimages: # all\n", yaml("    "), "    # old\n    - version: 1.9\n"),
            ("channels: {images: a}\nimages:\n", yaml(""), "- version: 1.9\nblocked: []"),
            ("\u{feff}images:\r\n", yaml("  ").replace('\n', "\r\n"), "  - version: 1.9\r\n"),
            ("{\n  \"images\": [", format!("{json},"), "\n    {}\n  ]\n}"),
            ("{\n  \"images\": [", format!("{json}\n  "), "]\n}"),
        ] {
            let found = insert(&format!("{before}{after}"), &entry).unwrap();
            assert_eq!(found, format!("{before}{added}{after}"));
        }
        assert_eq!(insert("images: []\n", &entry).unwrap(), format!("images:\n{}", yaml("  ")));
    }
}
