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
    let root = image.release.single().unwrap();
    assert_eq!(root.url, "oci://registry.example.com/os:1.10");
    assert_eq!(root.checksum.as_bytes(), &[0xcd; 32]);
    assert_eq!(root.size, Some(1 << 30));
    assert_eq!(image.release.signature.as_deref(), Some("MEUCIQ=="));
    assert_eq!(image.min_version, Some(v("1.1")));
    assert_eq!(image.kubernetes_version.unwrap().to_string(), "1.35");
    let index = root.index.as_ref().unwrap();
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
    assert_eq!(
        catalog.image(&v("2"), &Platform::default()).unwrap().release.single().unwrap().url,
        "https://example.com/0"
    );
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
            |image| image.release.single().unwrap().url.replace("https://example.com/", ""),
        )
    };
    assert_eq!(pick("1", "amd64", None), "0");
    assert_eq!(pick("1", "arm64", None), "1");
    assert_eq!(pick("1", "arm64", Some("rock5b")), "2");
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

#[test]
fn a_node_with_a_variant_takes_only_an_entry_that_names_it() {
    let gpu = Platform::new(Some("amd64"), Some("gpu"));
    let pruned = Catalog::parse(&listing(&["version: 2"])).unwrap();
    let refusal = pruned.image(&v("2"), &gpu).unwrap_err().to_string();
    assert!(refusal.contains("for amd64 (variant gpu), only for any architecture; name the"));
}

#[test]
fn an_entry_may_name_several_variants() {
    let entries = ["version: 2", "version: 2, variant: [GPU, nic]"];
    let catalog = Catalog::parse(&listing(&entries)).unwrap();
    for (variant, entry) in [(None, '0'), (Some("gpu"), '1'), (Some("nic"), '1')] {
        let image = catalog.image(&v("2"), &Platform::new(Some("amd64"), variant)).unwrap();
        assert!(image.release.single().unwrap().url.ends_with(entry), "{variant:?}");
    }
    assert_eq!(catalog.images(&v("2")).count(), 2);
    let twice = listing(&["version: 2, variant: nic", "version: 2, variant: [gpu, nic]"]);
    assert!(error(&twice).contains("a second image of 2 for any architecture (variant nic)"));
}

/// Each case replaces a text in the full catalog, and gives the start of the error.
#[track_caller]
fn assert_refused(cases: &[(&str, &str, &str)]) {
    for (from, to, expected) in cases {
        let error = Catalog::parse(&FULL.replace(from, to)).expect_err(to).to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_near_miss_of_a_known_key_is_refused_with_its_line() {
    assert_refused(&[
        ("blocked", "blockd", "line 3: blockd: unknown field; did you mean `blocked`?"),
        ("blocked", "block", "line 3: block: unknown field; did you mean `blocked`?"),
        ("blocked", "blocklist", "line 3: blocklist: unknown field; did you mean `blocked`?"),
        ("blocked", "“blocked”", "line 3: “blocked”: unknown field; did you mean `blocked`?"),
        ("[1.9]", "[1.9]\nblcoked: [1.1]", "line 4: blcoked: unknown field; did you"),
        ("arch:", "architecture:", "line 11: images[1].architecture: unknown field; did you"),
        ("variant:", "variants:", "line 12: images[1].variants: unknown field; did you"),
        ("minVersion", "minVerison", "line 15: images[1].minVerison: unknown field; did you"),
        ("risks", "risk", "line 18: images[1].risk: unknown field; did you"),
        ("variant: rock5b", "blocked: true", "line 12: images[1].blocked: this has no effect"),
        ("signature: MEQCIA==", "requires: [a]", "line 27: images[1].index.requires: this has no"),
    ]);
    let others = "version: 1, osVersion: 1, revision: 2, date: today, notes: none, bundles: []";
    assert_eq!(Catalog::parse(&listing(&[others])).unwrap().warnings().len(), 5);
}

#[test]
fn an_item_that_cannot_be_a_version_is_refused_with_its_line() {
    for item in ["“1.9”", "1.9 1.1", "'1.9, 1.1'", "1.*", "1.x", "'<1.9'", "1.9;", "1.9\u{200b}"]
    {
        assert_refused(&[("1.9", item, "line 3: blocked[0]: this cannot be a version")]);
    }
    assert_refused(&[
        ("stable: 1.10", "stable: “1.10”", "line 2: channels.stable: this cannot be"),
        ("minVersion: 1.1", "minVersion: '>=1.1'", "line 15: images[1].minVersion: this cannot"),
    ]);
    let spaced = listing(&["version: 12 (bookworm)"]) + "blocked: [12 (bookworm)]";
    assert!(Catalog::parse(&spaced).unwrap().is_blocked(&v("12 (bookworm)")));
}

#[test]
fn hardware_that_no_node_has_is_refused_where_a_node_would_get_another_image() {
    assert_refused(&[
        ("rock5b", "gpu, nic", "line 12: images[1].variant: expected a value of the label"),
        ("rock5b", "[gpu nic]", "line 12: images[1].variant[0]: expected a value of the label"),
        ("rock5b", "[]", "line 12: images[1].variant: the list is empty"),
    ]);
    let error = error(&listing(&["version: 1, arch: arm46", "version: 1"]));
    assert!(error.starts_with("line 2: images[0]: `arch`: no node has this"), "{error}");
}

#[test]
fn a_risk_whose_selector_has_a_slip_is_refused() {
    for (from, to, words) in [
        ("{nic: igc}", "{nic: }", "matchLabels.nic: the value is missing"),
        ("{nic: igc}", "{}", "matchLabels: it is empty"),
        ("{nic: igc}", "", "matchLabels: it is empty"),
        ("{nic: igc}", "{nic=igc: a}", "no label can have this key"),
        ("{nic: igc}", "{nic: “igc”}", "no label can have this value"),
        ("key: site", "key: Example.com/site", "key: no label can have this key"),
        ("[lab]", "[lab edge]", "values[0]: no label can have this value"),
    ] {
        let error = Catalog::parse(&FULL.replace(from, to)).expect_err(to).to_string();
        assert!(error.contains(words), "{error}");
    }
    Catalog::parse(&FULL.replace("{nic: igc}", "{node-role.kubernetes.io/edge: ''}")).unwrap();
}

#[test]
fn a_file_whose_second_half_is_not_written_yet_is_no_shorter_catalog() {
    let half = listing(&["version: 1"]) + &"\0".repeat(100);
    assert!(error(&half).contains("half written"));
}

#[test]
fn a_secret_in_a_url_is_in_no_error_warning_or_debug_output() {
    let text = FULL.replace("https://", "https://me:secret@");
    assert!(!format!("{:?}", Catalog::parse(&text).unwrap()).contains("secret"));
    let split =
        Catalog::parse(&listing(&["version: 1, notes: https://a/?b=1,sig=secret"])).unwrap();
    assert!(!format!("{:?}", split.warnings()).contains("secret"));
    let error = error(&FULL.replace("https://", "https://me:123/secret@"));
    assert!(error.contains("ambiguous") && !error.contains("secret"), "{error}");
}
