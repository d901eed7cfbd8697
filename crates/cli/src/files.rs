//! The small text files that commands are given.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::{MAX_CATALOG_BYTES, decode_text, redact_url};

/// `-` is standard input.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    refuse_url(path)?;
    let failed = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(failed)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_CATALOG_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(failed)?;
    let mib = MAX_CATALOG_BYTES >> 20;
    ensure!(bytes.len() <= MAX_CATALOG_BYTES, "{} is over the limit of {mib} MiB", path.display());
    Ok(bytes)
}

/// Messages show a file's name in full, and a URL may hold a password.
pub(crate) fn refuse_url(path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    ensure!(
        !text.contains("://"),
        "{} is a URL; download it, and give the file",
        redact_url(&text)
    );
    Ok(())
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    read(path).map(|bytes| decode_text(&bytes))
}
