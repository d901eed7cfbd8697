//! Files as editors and web servers hand them over.

use std::collections::BTreeMap;

/// The keys and values of each section.
pub type IniSections = BTreeMap<String, BTreeMap<String, String>>;

/// UTF-8, or UTF-16 as PowerShell writes it, without the byte order mark. A stray byte of another
/// encoding, as in a comment, becomes U+FFFD.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The blocks of a PEM file, or `None` if one is damaged. YAML and Helm indent and fold a block's
/// lines, so no layout of white space is required.
pub fn decode_pem(text: &str) -> Option<Vec<pem::Pem>> {
    pem::parse_many(Vec::from_iter(text.split_whitespace()).join(" ")).ok()
}

/// An INI file as GLib reads it for RAUC: letter case counts, and only a whole line is a comment.
pub fn decode_ini(text: &str) -> Result<IniSections, String> {
    let mut ini = configparser::ini::Ini::new_cs();
    ini.set_inline_comment_symbols(Some(&[]));
    let sections = ini.read(text.to_owned())?.into_iter().map(|(section, keys)| {
        (section, keys.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect())
    });
    Ok(sections.collect())
}

/// Whether these first bytes are those of a web page, which login portals serve for any URL.
pub fn looks_like_html(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(&head[..head.len().min(1024)]).to_ascii_lowercase();
    head.trim_start_matches('\u{feff}').trim_start().starts_with('<')
        && ["<!doctype html", "<html", "<head", "<body", "<script", "<meta", "<title"]
            .iter()
            .any(|tag| head.contains(tag))
}
