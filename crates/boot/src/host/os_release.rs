//! The format of os-release: shell assignments, one to a line.

/// The value of `key`. An error reads as the rest of a sentence that starts with the file's name.
pub(super) fn value(text: &str, key: &str) -> Result<String, String> {
    let assigned = |same: fn(&str, &str) -> bool| {
        // The last assignment wins, as in a shell.
        text.lines().rev().find_map(|line| {
            let line = line.trim_start();
            let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
            same(name.trim(), key).then_some(value.trim())
        })
    };
    let Some(raw) = assigned(str::eq).or_else(|| assigned(str::eq_ignore_ascii_case)) else {
        return Err(format!(
            "has no {key}: add it to the image, or set versionKey to the key with its version"
        ));
    };
    match unquote(raw) {
        None => Err(format!("has a quote in {key} that is not closed")),
        Some(value) if value.is_empty() => Err(format!("has an empty {key}: set it in the image")),
        Some(value) => Ok(value),
    }
}

fn unquote(raw: &str) -> Option<String> {
    let mut value = String::new();
    let mut quote = None;
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (None, '“') => quote = Some('”'),
            (Some(closing), _) if c == closing => quote = None,
            (None | Some('"'), '\\') => value.extend(chars.next()),
            (None, '#') if value.is_empty() || value.ends_with(char::is_whitespace) => break,
            _ => value.push(c),
        }
    }
    quote.is_none().then(|| value.trim().to_owned())
}
