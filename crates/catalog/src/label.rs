//! What Kubernetes allows as the key and the value of a label.

/// A name, with a DNS subdomain and a slash before it or not.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("example.com", text));
    let is_dns_label =
        |part: &str| is_word(part) && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    prefix.len() <= 253
        && prefix.split('.').all(is_dns_label)
        && !name.is_empty()
        && is_label_value(name)
}

/// A value may be empty.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text))
}

fn is_word(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
}
