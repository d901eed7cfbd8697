//! Entries of several parts.

#![expect(clippy::unwrap_used, reason = "all of this is test code")]

use osupgrade_catalog::{Catalog, Checksum, Platform, Release};

fn catalog() -> String {
    let [a, b, c] = ["aa", "bb", "cc"].map(|byte| byte.repeat(32));
    format!(
        "images:
  - version: v2.0
    requires: [parts]
    signature: MEUCIQ==
    parts:
      USR:
        url: https://example.com/usr
        checksum: {a}
        size: 4096
        index: {{url: https://example.com/usr.index, checksum: {b}}}
        partuuid: 058CEA509669CCB3813346119C0845FC
        partLabel: node 2
      uki: {{url: https://example.com/uki, checksum: {c}}}
"
    )
}

fn release(text: &str) -> Release {
    let catalog = Catalog::parse(text).unwrap();
    assert_eq!(catalog.warnings(), []);
    catalog.image(&"2.0".parse().unwrap(), &Platform::default()).unwrap().release.clone()
}

/// Published signatures depend on every byte of this.
#[test]
fn the_manifest_has_what_a_node_ends_up_with_and_no_url() {
    let [a, b, c] = ["aa", "bb", "cc"].map(|byte| byte.repeat(32));
    let manifest = format!(
        "osupgrade manifest 1
version 2.0
part uki checksum sha256:{c}
part usr checksum sha256:{a}
part usr index sha256:{b}
part usr partUUID 058cea50-9669-ccb3-8133-46119c0845fc
part usr partLabel node 2
"
    );
    for text in [catalog(), catalog().replace("example.com", "example.org").replace("v2.0", "2.0")]
    {
        assert_eq!(release(&text).manifest(), manifest);
        assert_eq!(release(&text).checksum(), Checksum::of(manifest.as_bytes()));
    }
}

#[test]
fn a_root_alone_is_the_same_release_in_either_spelling() {
    let root = format!("url: https://example.com/a, checksum: {}", "ab".repeat(32));
    let flat = release(&format!("images: [{{version: 2.0, {root}}}]"));
    assert_eq!(flat, release(&format!("images: [{{version: 2.0, parts: {{root: {{{root}}}}}}}]")));
    assert_eq!(flat.checksum().as_bytes(), &[0xab; 32]);
    let image = flat.to_image_ref(&["parts".into()]);
    assert!(image.url.ends_with("/a") && image.parts.is_empty() && image.requires.is_empty());
}

#[test]
fn an_osupgradeprogress_carries_a_release_whole() {
    let release = release(&catalog());
    let mut image = release.to_image_ref(&[]);
    assert_eq!((image.requires.join(" "), image.files().count()), ("parts".into(), 3));
    assert_eq!(Release::from_image_ref(release.version.clone(), &image), Ok(release.clone()));

    image.parts.pop();
    let error = Release::from_image_ref(release.version, &image).unwrap_err();
    assert!(error.starts_with("checksum: for this version and these parts it is sha256:"));
}

#[test]
fn a_mistake_in_the_parts_is_named() {
    let uuid = "partUUID: 058cea50-9669-ccb3-8133-46119c0845fc";
    for (old, new, says) in [
        ("signature: MEUCIQ==", "url: https://example.com/a", "url: the entry has `parts`"),
        ("uki:", "usr:", "parts.usr: given twice"),
        ("uki:", "u/ki:", "a part's name is"),
        ("uki: {", &format!("uki: {{{uuid}, "), "another part has the same partUUID"),
        ("058CEA50", "", "parts.USR.partuuid"),
        ("node 2", &"x".repeat(37), "1 to 36 characters"),
        ("partLabel", "partLable", "did you mean `partLabel`"),
        ("index: {", "index: {signature: MEUCIQ==, ", "only the entry's own counts"),
    ] {
        let error = Catalog::parse(&catalog().replace(old, new)).unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

#[test]
fn an_index_signature_is_refused_for_a_root_whose_partition_is_renamed() {
    let file = format!("url: 'https://example.com/a', checksum: '{}'", "0".repeat(64));
    let entry = format!("version: v2, {file}, index: {{{file}, signature: MEUCIQ==}}");
    Catalog::parse(&format!("images: [{{{entry}}}]")).unwrap();
    let error = Catalog::parse(&format!("images: [{{{entry}, partLabel: os}}]")).unwrap_err();
    assert!(error.to_string().contains("only the entry's own counts"), "{error}");
}
