//! The catalog's format, and looking images up in it.
#![cfg(test)]

use std::collections::BTreeMap;

use osupgrade_catalog::{Catalog, LookupError, MAX_CATALOG_BYTES, Platform, Version};

const FULL: &str = include_str!("catalog.yaml");

fn v(text: &str) -> Version {
    text.parse().unwrap()
}

/// A catalog of one-line entries, each given a URL that ends in its index, and a checksum.
fn listing<T: AsRef<str>>(entries: &[T]) -> String {
    let sum = "ab".repeat(32);
    let line = |(i, entry): (usize, &T)| {
        format!("- {{{}, url: 'https://example.com/{i}', checksum: {sum}}}\n", entry.as_ref())
    };
    format!("images:\n{}", entries.iter().enumerate().map(line).collect::<String>())
}

fn error(text: &str) -> String {
    Catalog::parse(text).unwrap_err().to_string()
}

#[test]
fn every_field_is_read() {
    let catalog = Catalog::parse(FULL).unwrap();
    assert_eq!(catalog.warnings(), []);
    assert_eq!(catalog.channel("stable").unwrap().as_str(), "1.10");
    assert!(catalog.is_blocked(&v("v1.9")));
    let image = catalog.image(&v("v1.10"), &Platform::new(Some("arm64"), Some("rock5b"))).unwrap();
    assert_eq!(image.url, "oci://registry.example.com/os:1.10");
    assert_eq!(image.checksum.as_bytes(), &[0xcd; 32]);
    assert_eq!(image.size, Some(1 << 30));
    assert_eq!(image.signature.as_deref(), Some("MEUCIQ=="));
    assert_eq!(image.min_version, Some(v("1.1")));
    assert_eq!(image.kubernetes_version.unwrap().to_string(), "1.35");
    let index = image.index.as_ref().unwrap();
    assert_eq!(index.url, "https://images.example.com/1.10.index");
    assert_eq!(index.checksum.as_bytes(), &[0xef; 32]);
    assert_eq!(index.signature.as_deref(), Some("MEQCIA=="));

    let concerns = |labels: &[(&str, &str)]| {
        let labels = BTreeMap::from_iter(labels.iter().map(|&(k, v)| (k.into(), v.into())));
        image.risks[0].node_selector.matches(&labels)
    };
    assert!(concerns(&[("nic", "igc")]));
    assert!(!concerns(&[("nic", "igc"), ("site", "lab")]));
    assert!(!concerns(&[]));
}

#[test]
fn a_catalog_as_people_save_it_reads_like_a_clean_one() {
    for copy in [
        FULL.replace('\n', "\r\n"),
        format!("\u{feff}{FULL}"),
        format!("\n---\n{}\n---\n", FULL.replace('\n', "  \n\n")),
        FULL.replace("version: 1.10", "version: \"1.10\"").replace("1073741824", "'1073741824'"),
        FULL.replace(": ", ":\u{a0}").replace("1073741824", "1.073741824e+09"),
        FULL.replace("minVersion", "min_version").replace("blocked", "Blocked"),
        FULL.replace("sha256:cd", "CD").replace("arm64", "AArch64"),
    ] {
        assert_eq!(Catalog::parse(&copy), Catalog::parse(FULL), "{copy}");
    }
}

#[test]
fn utf_16_reads_like_utf_8() {
    let text = format!("\u{feff}{FULL}");
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Catalog::from_bytes(&bytes), Catalog::parse(FULL));
}

#[test]
fn json_reads_like_yaml() {
    let sum = "ab".repeat(32);
    let json = format!(
        "{{\n\t\"images\":[{{\"version\":1.10,\"url\":\"https:\\/\\/example.com/0\",\n\t\t\
         \"checksum\":\"{sum}\",\"size\":null}}]\n}}"
    );
    assert_eq!(Catalog::parse(&json), Catalog::parse(&listing(&["version: 1.10"])));
}

#[test]
fn entries_can_share_fields_through_anchors() {
    let text = listing(&["version: 1"]).replace("- {", "- &one {") + "- {<<: *one, version: 2}";
    let catalog = Catalog::parse(&text).unwrap();
    assert_eq!(catalog.image(&v("2"), &Platform::default()).unwrap().url, "https://example.com/0");
}

#[test]
fn errors_give_the_line_and_the_field() {
    for (from, to, expected) in [
        ("sha256:cd", "sha256:", "line 10: images[1].checksum: expected sha256:"),
        ("oci://", "ftp://", "line 9: images[1].url: expected a URL"),
        ("1073741824", "1GiB", "line 13: images[1].size: expected the exact number"),
        ("MEUCIQ==", "image.sig", "line 14: images[1].signature: expected base64"),
        ("minVersion: 1.1", "minVersion: 2", "line 15: images[1].minVersion: must be older"),
        ("v1.35.3+k3s2", "latest", "line 16: images[1].kubernetesVersion: expected"),
        ("matchLabels: {nic: igc}", "nic: igc", "line 21: images[1].risks[0].nodeSelector.nic: "),
        ("sha256:ef", "sha256:", "line 26: images[1].index.checksum: expected sha256:"),
        ("    url: https", "    uri: https", "line 5: images[0]: `url` is missing"),
        ("variant: rock5b", "arch: amd64", "line 12: images[1].arch: given twice"),
        ("[1.9]", "1.9", "line 3: blocked: expected a list"),
        ("    arch:", "  arch:", "line 11: not valid YAML"),
    ] {
        let error = error(&FULL.replace(from, to));
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn an_unknown_field_is_a_warning() {
    let catalog = Catalog::parse(&listing(&["version: 1, colour: blue"])).unwrap();
    assert_eq!(
        catalog.warnings()[0].to_string(),
        "line 2: images[0].colour: unknown field, ignored"
    );
}

#[test]
fn two_entries_for_one_version_and_platform_are_an_error() {
    let error = error(&listing(&["version: v1, arch: amd64", "version: 1, arch: x86_64"]));
    assert!(
        error.contains("line 3: images[1]: a second image of 1 for amd64, after the one on line 2")
    );
}

#[test]
fn a_login_page_is_named() {
    assert!(error("\n<!DOCTYPE html><title>Sign in</title>").contains("HTML page"));
}

#[test]
fn two_thousand_images_fit() {
    let entries: Vec<_> = (0..2000).map(|i| format!("version: 1.{i}")).collect();
    assert_eq!(Catalog::parse(&listing(&entries)).unwrap().versions().len(), 2000);
}

#[test]
fn a_catalog_past_a_limit_is_refused() {
    assert!(error(&" ".repeat(MAX_CATALOG_BYTES + 1)).contains("limit of 8 MiB"));
    assert!(error(&format!("images: [{}]", "a,".repeat(10_001))).contains("limit of 10000"));
    assert!(error(&"[".repeat(100)).contains("line 1"));
}

#[test]
fn a_catalog_that_expands_through_aliases_is_refused() {
    let level = |i| format!("a{}: &a{0} [{}]\n", i + 1, format!("*a{i}, ").repeat(9));
    let laughs = format!("a0: &a0 [x]\n{}", (0..30).map(level).collect::<String>());
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(100));
    for text in [laughs, long] {
        assert!(error(&text).contains("with its aliases written out"));
    }
}

#[test]
fn a_node_gets_the_image_that_fits_it_best() {
    let catalog = Catalog::parse(&listing(&[
        "version: 1",
        "version: 1, arch: arm64",
        "version: 1, arch: arm64, variant: rock5b",
        "version: 2, arch: arm64",
    ]))
    .unwrap();
    let pick = |version, arch, variant| {
        let image = catalog.image(&v(version), &Platform::new(Some(arch), variant));
        image.map_or_else(
            |error| error.to_string(),
            |image| image.url.replace("https://example.com/", ""),
        )
    };
    assert_eq!(pick("1", "amd64", None), "0");
    assert_eq!(pick("1", "arm64", None), "1");
    assert_eq!(pick("1", "arm64", Some("rock5b")), "2");
    assert_eq!(pick("1", "arm64", Some("other")), "1");
    assert_eq!(pick("2", "amd64", None), "the catalog has no image of 2 for amd64, only for arm64");
    assert!(
        pick("2", "arm64", Some("rock5b")).contains("no image of 2 for arm64 (variant rock5b)")
    );
    assert_eq!(pick("3", "arm64", None), "the catalog has no version 3; it has 2, 1");
}

#[test]
fn an_unknown_requirement_refuses_that_entry_alone() {
    let text = listing(&["version: 1"]) + "- {version: 2, requires: [verity], parts: [a, b]}";
    let catalog = Catalog::parse(&text).unwrap();
    assert!(catalog.image(&v("1"), &Platform::default()).is_ok());
    let refusal = catalog.image(&v("2"), &Platform::default());
    assert!(matches!(refusal, Err(LookupError::UnknownFeature { .. })));
}

#[test]
fn a_blocked_version_has_no_image() {
    let catalog = Catalog::parse(&(listing(&["version: 1"]) + "blocked: [v1]")).unwrap();
    let refusal = catalog.image(&v("1"), &Platform::default());
    assert_eq!(refusal, Err(LookupError::Blocked { version: v("1") }));
}
