//! The files that signing tools write.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use osupgrade_catalog::{Checksum, Release, decode_text};
use osupgrade_image::is_signature;
use serde_json::Value;

use crate::files;

/// What an entry's `signature` may be over: the manifest, or the file of a single image.
pub(super) fn signable(release: &Release) -> [Checksum; 2] {
    [release.manifest_checksum(), release.checksum()]
}

pub(super) fn read(path: &Path, signable: &[Checksum]) -> Result<String> {
    extract(&files::read(path)?, signable).with_context(|| path.display().to_string())
}

/// The signature in base64, from a cosign bundle, from base64, or from openssl's DER. A bundle
/// says what it signs, which must be among `signable`.
pub(super) fn extract(file: &[u8], signable: &[Checksum]) -> Result<String> {
    let text = decode_text(file);
    let bundle: Value = serde_json::from_str(&text).unwrap_or_default();
    let message = &bundle["messageSignature"];
    if let Some(digest) = message["messageDigest"]["digest"].as_str() {
        let algorithm = message["messageDigest"]["algorithm"].as_str().unwrap_or("SHA2_256");
        ensure!(
            algorithm == "SHA2_256",
            "it signs the file's {algorithm}, and a catalog has its SHA-256; sign with SHA-256, or \
             with a P-384 key sign the text of the checksum"
        );
        let is_signed = |checksum: &Checksum| digest == BASE64_STANDARD.encode(checksum.as_bytes());
        ensure!(signable.iter().any(is_signed), "it signs another file");
    }
    let bundled = message["signature"].as_str().or(bundle["base64Signature"].as_str());
    let bare = bundled.unwrap_or(&text).split_whitespace().collect();
    match [bare, BASE64_STANDARD.encode(file)].into_iter().find(|text| is_signature(text)) {
        Some(signature) => Ok(signature),
        None => bail!(
            "it holds no ECDSA or RSA signature; make one with `cosign sign-blob` or \
             `openssl dgst -sha256 -sign`"
        ),
    }
}
