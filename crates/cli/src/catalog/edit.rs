//! Changes to a catalog's text. The rest of it stays as it is, with its comments, its order and
//! its unquoted `1.10`.
//!
//! Each gives `None` for a layout that it does not understand. Callers parse the result, and check
//! that it says what they meant.

use std::ops::Range;

use osupgrade_catalog::Version;

use super::outline::{Kind, Node};
use super::spelling::{indent_of, json, key_word, word, yaml};
use crate::entry::Entry;

pub(super) const BY_HAND: &str =
    "cannot make this change in a file of this layout; edit it by hand";

/// Puts an entry at the top of `images`.
pub(super) fn add_image(text: &str, entry: &Entry) -> Option<String> {
    edit(text, |text, root| {
        let [key, list] = root.field("images")?;
        let at = list.span.start;
        Some(vec![match list.kind {
            Kind::Flow if root.kind == Kind::Block && list.children.is_empty() => {
                let indent = format!("{}  ", indent_of(line_of(text, at)));
                let lines = format!("\n{}", yaml(entry, &indent).trim_end());
                (text[..at].trim_end().len()..list.span.end, lines)
            }
            Kind::Flow => insert(at + 1, json(entry, &text[..at], &text[at + 1..])),
            Kind::Block => below(text, key, |indent| yaml(entry, indent))?,
            _ => return None,
        }])
    })
}

pub(super) fn block(text: &str, version: &Version) -> Option<String> {
    edit(text, |text, root| {
        let item = word(root, version.as_str());
        Some(vec![match root.field("blocked") {
            Some([key, list]) if list.kind == Kind::Block => {
                below(text, key, |indent| format!("{indent}- {item}\n"))?
            }
            Some([_, list]) if list.kind == Kind::Flow => prepend(text, list, &item)?,
            _ => set(text, root, "blocked", &format!("[{item}]"))?,
        }])
    })
}

pub(super) fn set_channel(text: &str, channel: &str, version: &Version) -> Option<String> {
    edit(text, |text, root| {
        let version = word(root, version.as_str());
        let pair = format!("{}: {version}", key_word(root, channel));
        Some(vec![match root.field("channels").filter(|[_, map]| map.is_collection()) {
            Some([_, map]) => match map.pair(|key| key == channel) {
                Some(old) => replace_value(text, old, &version)?,
                None => prepend(text, map, &pair)?,
            },
            None => set(text, root, "channels", &format!("{{{pair}}}"))?,
        }])
    })
}

/// Takes out the entries of a version, each with the comment above it.
pub(super) fn remove_images(text: &str, version: &Version) -> Option<String> {
    edit(text, |text, root| {
        let pair @ [_, list] = root.field("images")?;
        let goes = |item: &Node| is_of(item, version);
        let items = &list.children;
        let Some(last_kept) = items.iter().rposition(|item| !goes(item)) else {
            return Some(vec![replace_value(text, pair, "[]")?]);
        };
        let extent = |(i, item): (usize, &Node)| match list.kind {
            Kind::Block => lines_of(text, item),
            // Each goes with one comma: that after it, or at the list's end that before it.
            _ if i < last_kept => Some(item.span.start..items[i + 1].span.start),
            _ => Some(items[i - 1].span.end..item.span.end),
        };
        let going = items.iter().enumerate().filter(|(_, item)| goes(item));
        going.map(|item| Some((extent(item)?, String::new()))).collect()
    })
}

/// The text with this `signature` in an entry of `version`, once for each such entry.
pub(super) fn with_signature(
    text: &str,
    version: &Version,
    signature: &str,
) -> impl Iterator<Item = String> {
    (0..).map_while(move |number| {
        edit(text, |text, root| {
            let [_, list] = root.field("images")?;
            let item = list.children.iter().filter(|item| is_of(item, version)).nth(number)?;
            let value = word(root, signature);
            let change = match item.field("signature") {
                Some(old) => replace_value(text, old, &value),
                None => {
                    after_version(text, item, &format!("{}: {value}", key_word(root, "signature")))
                }
            };
            Some(Vec::from_iter(change))
        })
    })
}

fn is_of(entry: &Node, version: &Version) -> bool {
    matches!(entry.field("version"), Some([_, Node { kind: Kind::Scalar(own), .. }])
        if own.parse().as_ref() == Ok(version))
}

/// A new pair for an entry, in line with its `version`.
fn after_version(text: &str, entry: &Node, pair: &str) -> Option<Change> {
    let [key, value] = entry.field("version")?;
    let (before, end) = (line_of(text, key.span.start), value.span.end);
    Some(match entry.kind {
        Kind::Block => {
            let line_end = text[end..].find(['\r', '\n']).map_or(text.len(), |rest| end + rest);
            insert(line_end, format!("\n{}{pair}", " ".repeat(before.len())))
        }
        _ if before.trim().is_empty() => insert(end, format!(",\n{before}{pair}")),
        _ => insert(end, format!(", {pair}")),
    })
}

/// A part of the text, and what takes its place.
type Change = (Range<usize>, String);

/// Applies changes that come in the order of the text, with the file's own line ends.
fn edit(text: &str, changes: impl FnOnce(&str, &Node) -> Option<Vec<Change>>) -> Option<String> {
    let (mark, text) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let (mut new, mut done) = (mark.to_owned(), 0);
    for (range, replacement) in changes(text, &Node::parse(text)?)? {
        new += text.get(done..range.start)?;
        new += &replacement.replace('\n', line_end);
        done = range.end;
    }
    Some(new + text.get(done..)?)
}

fn insert(at: usize, text: String) -> Change {
    (at..at, text)
}

/// A first item for a block list. It goes right below the key, so that a comment stays with the
/// item that it is about.
fn below(text: &str, key: &Node, item: impl FnOnce(&str) -> String) -> Option<Change> {
    let at = key.span.start + text[key.span.start..].find('\n')? + 1;
    let first = text[at..].lines().find(|line| line.trim_start().starts_with('-'))?;
    Some(insert(at, item(indent_of(first))))
}

/// A first item for a flow list, or a first pair for any map.
fn prepend(text: &str, collection: &Node, item: &str) -> Option<Change> {
    let Some(first) = collection.children.first() else {
        return Some(insert(collection.span.start + 1, item.to_owned()));
    };
    let at = first.span.start;
    let before = line_of(text, at);
    let comma = if collection.kind == Kind::Flow { "," } else { "" };
    match before.trim().is_empty() {
        true => Some(insert(at, format!("{item}{comma}\n{before}"))),
        false => (collection.kind == Kind::Flow).then(|| insert(at, format!("{item}, "))),
    }
}

/// Gives a top-level field a value. A new field comes first, so that a copy of the file that is
/// cut short cannot have the images and lack the block.
fn set(text: &str, root: &Node, name: &str, value: &str) -> Option<Change> {
    match root.field(name) {
        Some(pair) => replace_value(text, pair, value),
        None => prepend(text, root, &format!("{}: {value}", key_word(root, name))),
    }
}

fn replace_value(text: &str, [key, old]: &[Node; 2], value: &str) -> Option<Change> {
    let start = key.span.end + text[key.span.end..].find(':')? + 1;
    let is_missing = text.get(old.span.clone()).is_none_or(|old| matches!(old.trim(), "" | ":"));
    // A block scalar ends only where the next key begins.
    let end = if is_missing { start } else { text[..old.span.end].trim_end().len() };
    Some((start..end, format!(" {value}")))
}

/// The lines of an item of a block list, and of the comment right above it.
fn lines_of(text: &str, item: &Node) -> Option<Range<usize>> {
    let start_of_line = |at: usize| at - line_of(text, at).len();
    let mut start = start_of_line(item.span.start);
    while !text[start..].trim_start().starts_with('-') {
        start = start_of_line(start.checked_sub(1)?);
    }
    let indent = indent_of(line_of(text, start + text[start..].find('-')?));
    while start > 0 && line_of(text, start - 1).starts_with(&format!("{indent}#")) {
        start = start_of_line(start - 1);
    }
    let last = text[..item.span.end].trim_end().len();
    Some(start..text[last..].find('\n').map_or(text.len(), |rest| last + rest + 1))
}

/// The line that holds `at`, up to there.
fn line_of(text: &str, at: usize) -> &str {
    text[..at].rsplit('\n').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_added_in_the_style_of_the_file() {
        let entry = Entry::default().with("version", "1.10").with("url", "https://example.com/a");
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
            let found = add_image(&format!("{before}{after}"), &entry).unwrap();
            assert_eq!(found, format!("{before}{added}{after}"));
        }
        assert_eq!(add_image("images: []\n", &entry).unwrap(), format!("images:\n{}", yaml("  ")));
    }

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn a_version_is_blocked_in_the_style_of_the_file() {
        for (old, new) in [
            ("# Ours.\nimages: []\n", "# Ours.\nblocked: [v2]\nimages: []\n"),
            ("blocked: # none\nimages: []", "blocked: [v2] # none\nimages: []"),
            ("images: []\nblocked:", "images: []\nblocked: [v2]"),
            ("blocked: null\n", "blocked: [v2]\n"),
            ("Blocked: [1.10] # é\n", "Blocked: [v2, 1.10] # é\n"),
            ("blocked:\r\n  # Bad.\r\n  - v1\r\n", "blocked:\r\n  - v2\r\n  # Bad.\r\n  - v1\r\n"),
            ("{\n  \"images\": []\n}", "{\n  \"blocked\": [\"v2\"],\n  \"images\": []\n}"),
            (r#"{"blocked":[]}"#, r#"{"blocked":["v2"]}"#),
        ] {
            assert_eq!(block(old, &v("v2")).as_deref(), Some(new));
        }
    }

    #[test]
    fn a_channel_is_set_in_the_style_of_the_file() {
        for (old, new) in [
            ("images: []", "channels: {stable: v2}\nimages: []"),
            ("channels:\n  stable: '1.9' # May\n", "channels:\n  stable: v2 # May\n"),
            ("channels:\n  beta: v3\n", "channels:\n  stable: v2\n  beta: v3\n"),
            ("channels: {beta: v3, stable: v1}", "channels: {beta: v3, stable: v2}"),
            (r#"{"channels": {"beta": "v3"}}"#, r#"{"channels": {"stable": "v2", "beta": "v3"}}"#),
        ] {
            assert_eq!(set_channel(old, "stable", &v("v2")).as_deref(), Some(new));
        }
    }

    #[test]
    fn a_signature_is_set_in_the_style_of_the_file() {
        for (old, new) in [
            ("- version: 2 # é\r\n  url: a", "- version: 2 # é\r\n  signature: A1==\r\n  url: a"),
            ("  - url: a\n    version: '2'", "  - url: a\n    version: '2'\n    signature: A1=="),
            ("- {version: \"2\", url: a}", "- {version: \"2\", signature: A1==, url: a}"),
            ("- signature: |\n    B\n    C\n  version: 2", "- signature: A1==\n  version: 2"),
            ("- signature:\n  version: 2", "- signature: A1==\n  version: 2"),
        ] {
            let [old, new] = [old, new].map(|entry| format!("images:\n{entry}"));
            assert_eq!(Vec::from_iter(with_signature(&old, &v("2"), "A1==")), [new]);
        }
        let json = "{\"images\": [{\"version\": 2}, {\"version\": 1}, {\n  \"version\": 2\n}]}";
        assert_eq!(
            Vec::from_iter(with_signature(json, &v("2"), "A1==")),
            [
                json.replace("2}", "2, \"signature\": \"A1==\"}"),
                json.replace("2\n", "2,\n  \"signature\": \"A1==\"\n"),
            ]
        );
    }

    #[test]
    fn the_entries_of_a_version_go_with_their_comments_and_commas() {
        for (old, new) in [
            (
                "images:\n# Two.\n- version: v2\n  size: 1 # x\n# One.\n- version: 1\n-\n  version: 2",
                "images:\n# One.\n- version: 1\n",
            ),
            (
                "images:\n- version: 2\n  signature: |\n    abc\n- version: 1\n",
                "images:\n- version: 1\n",
            ),
            ("images:\n- version: 2\n  size:\n- version: 1\n", "images:\n- version: 1\n"),
            ("images:\n  - {version: 2}\nblocked: [2]\n", "images: []\nblocked: [2]\n"),
            (
                r#"{"images": [{"version": 2}, {"version": 1}, {"version": 2}, {"version": 2}]}"#,
                r#"{"images": [{"version": 1}]}"#,
            ),
        ] {
            assert_eq!(remove_images(old, &v("2")).as_deref(), Some(new));
        }
    }
}
