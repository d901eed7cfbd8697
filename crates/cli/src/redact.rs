//! Keeps the passwords and signed queries of URLs out of what the plugin prints.

use osupgrade_api::OSUpgrade;
use osupgrade_catalog::redact_url;
use serde_json::Value;

/// Stands for an inline catalog. It is no valid catalog, so output that is applied again cannot
/// install from URLs that have lost their credentials.
const HIDDEN_CATALOG: &str = "(redacted, as a URL in it has a password or a query)";

/// The object as `-o json` and `-o yaml` print it.
pub(crate) fn upgrade(upgrade: &OSUpgrade) -> OSUpgrade {
    let mut shown = upgrade.clone();
    shown.metadata.managed_fields = None;
    // kubectl, kapp and Rancher each keep a copy of the whole spec in an annotation.
    shown.metadata.annotations = None;
    let catalog = &mut shown.spec.catalog;
    if catalog.url.contains(['@', '?', '#']) {
        catalog.url = redact_url(&catalog.url);
    }
    // The text has the comments, and the decoded form has URLs that were escaped or folded.
    let decoded: Value = serde_saphyr::from_str(&catalog.inline).unwrap_or_default();
    if [&catalog.inline, &decoded.to_string()].iter().any(|form| text(form) != **form) {
        catalog.inline = HIDDEN_CATALOG.to_owned();
    }
    shown
}

/// A message, with each word redacted that looks like a URL with credentials, even a mistyped one.
pub(crate) fn text(message: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || c == '"';
    let is_punctuation = |c: char| is_separator(c) || "'`()[]{}<>,.:;".contains(c);
    let redact_word = |piece: &str| match piece.trim_matches(is_punctuation) {
        word if may_hold_credentials(word) => piece.replacen(word, &redact_url(word), 1),
        _ => piece.to_owned(),
    };
    message.split_inclusive(is_separator).map(redact_word).collect()
}

fn may_hold_credentials(word: &str) -> bool {
    // The `@` before an OCI digest does not end a user's name.
    let word = word.replace("@sha256:", "");
    let has_user = word.rsplit_once('@').is_some_and(|(before, _)| before.contains(':'));
    let has_query = word.split_once('?').is_some_and(|(_, query)| !query.is_empty());
    word.contains('/') && (has_user || has_query)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_its_credentials_and_nothing_else() {
        assert_eq!(
            text(r#"Invalid value: "https://me:hunter2@example.com/c?sig=hunter2": too long"#),
            r#"Invalid value: "https://example.com/c": too long"#
        );
        for mistyped in [
            "htps://me:hunter2@example.com/c",
            "me:hunter2@example.com/c",
            "example.com/c?sig=hunter2",
            "https://me:a'b/hunter2@example.com/c",
        ] {
            assert!(!text(&format!("cannot read '{mistyped}'.")).contains("hunter2"), "{mistyped}");
        }
        let harmless =
            r#"User "oidc:jo@example.com" cannot get oci://r.example/os@sha256:ab; is a/b set?"#;
        assert_eq!(text(harmless), harmless);
    }

    #[test]
    fn an_inline_catalog_is_hidden_only_if_it_has_credentials() {
        let shown = |inline: &str| {
            let mut object = OSUpgrade::default();
            object.spec.catalog.inline = inline.to_owned();
            upgrade(&object).spec.catalog.inline
        };
        for inline in [
            "images: [{url: 'https://me:hunter2@example.com/a'}]",
            r#"{"images":[{"url":"https:\/\/example.com\/a\u003fsig=hunter2"}]}"#,
            "# was https://example.com/a?sig=hunter2\nimages: [",
        ] {
            assert_eq!(shown(inline), HIDDEN_CATALOG);
        }
        let public = "images:\n- url: https://example.com/a\n";
        assert_eq!(shown(public), public);
    }
}
