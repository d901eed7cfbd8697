//! Puts a node's name into a check's PromQL.

/// Replaces `$node` and `${node}`. Outside a string the name gets its quotes, and in the regular
/// expression of a matcher its dots match only dots. The API server allows a Node's name no other
/// character that means anything in either.
pub(super) fn for_node(query: &str, node: &str) -> String {
    let (mut done, mut rest) = (String::new(), query);
    // The character that ends the string or comment which `rest` begins in.
    let mut closing = None;
    let (mut is_regex, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        if closing.is_none() {
            is_regex = done.trim_end().ends_with('~');
        }
        if let Some(tail) = strip_variable(rest) {
            let quote = if closing.is_none() { "\"" } else { "" };
            let name = if is_regex { node.replace('.', "[.]") } else { node.into() };
            done.extend([quote, &name, quote]);
            (rest, is_escaped) = (tail, false);
            continue;
        }
        closing = match (closing, next) {
            (None, '"' | '\'' | '`') => Some(next),
            (None, '#') => Some('\n'),
            (Some(end), _) if end == next && !is_escaped => None,
            _ => closing,
        };
        is_escaped = next == '\\' && !is_escaped && matches!(closing, Some('"' | '\''));
        done.push(next);
        rest = &rest[next.len_utf8()..];
    }
    done
}

fn strip_variable(text: &str) -> Option<&str> {
    let is_whole = |tail: &&str| !tail.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    text.strip_prefix("${node}").or(text.strip_prefix("$node").filter(is_whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_quoted_for_the_place_that_it_is_in() {
        for (query, expected) in [
            (r#"up{node="$node"}"#, r#"up{node="a.lan"}"#),
            ("up{node=$node}", r#"up{node="a.lan"}"#),
            ("up{node='${node}'}", "up{node='a.lan'}"),
            (r#"up{at=~ "$node:.*",n!="$node"}"#, r#"up{at=~ "a[.]lan:.*",n!="a.lan"}"#),
            ("up{at!~$node}", r#"up{at!~"a[.]lan"}"#),
            (r#"up{a="\"",b="\\",c=`\`,n=$node}"#, r#"up{a="\"",b="\\",c=`\`,n="a.lan"}"#),
            ("# it's é\nup{n=$node}", "# it's é\nup{n=\"a.lan\"}"),
            (r#"f("$node_name", "$1")"#, r#"f("$node_name", "$1")"#),
        ] {
            assert_eq!(for_node(query, "a.lan"), expected);
        }
    }
}
