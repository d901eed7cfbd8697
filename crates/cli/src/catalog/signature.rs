//! The files that signing tools write.

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use osupgrade_catalog::{Checksum, decode_text};
use osupgrade_image::is_signature;
use serde_json::Value;

/// The signature in base64, from a cosign bundle, from base64, or from openssl's DER.
pub(super) fn extract(file: &[u8], checksum: Checksum) -> Result<String> {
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
        ensure!(digest == BASE64_STANDARD.encode(checksum.as_bytes()), "it signs another file");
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
