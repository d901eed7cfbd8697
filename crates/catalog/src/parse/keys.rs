//! Tells a mistyped or misplaced key from one that a later release may have written.
//!
//! To skip `blockd` as unknown would install a release that its publisher has withdrawn.

/// The keys that keep an image off a node, and where each belongs.
const SAFEGUARDS: &[(&str, &str)] = &[
    ("blocked", "at the top level, as a list of versions"),
    ("arch", IN_AN_ENTRY),
    ("variant", IN_AN_ENTRY),
    ("minVersion", IN_AN_ENTRY),
    ("kubernetesVersion", IN_AN_ENTRY),
    ("requires", IN_AN_ENTRY),
    ("risks", IN_AN_ENTRY),
];
const IN_AN_ENTRY: &str = "in an entry of `images`, in line with its `version`";

/// What people write when they remember a key's meaning and not its name.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("blocked", &["blocklist", "blacklist", "denylist", "blockedVersions"]),
    ("arch", &["architecture"]),
    ("minVersion", &["minimumVersion"]),
    ("kubernetesVersion", &["k8sVersion", "kubeVersion", "kubeletVersion"]),
];

/// Case, `_` and `-` make no difference.
pub(super) fn same(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

fn letters(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase())
}

/// Why an unknown key is probably a slip. `known` has the keys that its map may have, and whether
/// it has each.
pub(super) fn slip(key: &str, known: &[(&str, bool)]) -> Option<String> {
    if let Some((name, _)) = known.iter().find(|(name, present)| is_near(key, name, *present)) {
        return Some(format!("unknown field; did you mean `{name}`? Correct it, or remove it"));
    }
    let (_, place) = SAFEGUARDS.iter().find(|(name, _)| same(key, name))?;
    Some(format!("this has no effect here; it belongs {place}"))
}

/// One wrong letter is always a slip. A looser likeness counts only if the real key is absent, so
/// that `osVersion` can stand beside `version`.
fn is_near(key: &str, name: &str, is_present: bool) -> bool {
    // Curly quotes around a key are part of it to YAML.
    let key = key.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let distance = strsim::osa_distance(&String::from_iter(letters(key)), &name.to_lowercase());
    let is_synonym =
        || SYNONYMS.iter().any(|(of, words)| *of == name && words.iter().any(|w| same(key, w)));
    distance <= 1 || (!is_present && ((distance == 2 && name.len() > 5) || is_synonym()))
}

/// A key as a message may show it. A stray comma can turn a part of a URL into a key.
pub(super) fn shown(key: &str) -> &str {
    if key.contains([':', '=', '@', '?', '&']) { "(a key)" } else { key }
}
