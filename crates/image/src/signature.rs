//! Signatures as `cosign sign-blob` and `openssl dgst -sha256 -sign` make them.
//!
//! They sign the file's SHA-256, which the catalog gives, so they are checked before any download.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use osupgrade_catalog::{Checksum, IndexLink};
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;

use crate::SetupError;

#[derive(Clone, Debug, Default)]
pub struct TrustedKeys(Vec<VerifyingKey>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the image is not signed, and only signed ones are trusted; add its `signature`")]
    Missing,
    #[error("the image's signature is not an ECDSA P-256 signature in base64")]
    Malformed,
    #[error("the image's signature was not made by a trusted key over {0}")]
    Untrusted(Checksum),
}

/// Which of an image's two files may be believed. It is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trust {
    pub file: bool,
    pub index: bool,
}

impl TrustedKeys {
    /// Each text holds one or more keys.
    pub fn parse(texts: &[String]) -> Result<Self, SetupError> {
        let mut keys = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            keys.extend(keys_in(text).ok_or(SetupError::Key(index))?);
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An index holds its image's checksum, so its signature does for both. Not so the other way
    /// round: an index that nobody signed could describe any content.
    pub fn trust(
        &self,
        checksum: Checksum,
        signature: Option<&str>,
        index: Option<&IndexLink>,
    ) -> Result<Trust, SignatureError> {
        let by_index = index.map(|index| self.check(index.checksum, index.signature.as_deref()));
        match (self.check(checksum, signature), by_index) {
            (file, Some(Ok(()))) => Ok(Trust { file: file.is_ok(), index: true }),
            (Ok(()), _) => Ok(Trust { file: true, index: false }),
            (Err(SignatureError::Missing), Some(Err(error))) | (Err(error), _) => Err(error),
        }
    }

    /// With no keys, every image passes.
    pub fn check(&self, checksum: Checksum, signature: Option<&str>) -> Result<(), SignatureError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let signature = signature.ok_or(SignatureError::Missing)?;
        let signature = decode(signature).ok_or(SignatureError::Malformed)?;
        let signed =
            |key: &VerifyingKey| key.verify_prehash(checksum.as_bytes(), &signature).is_ok();
        self.0.iter().any(signed).then_some(()).ok_or(SignatureError::Untrusted(checksum))
    }
}

/// Whether this text has the form of a signature.
pub fn is_signature(text: &str) -> bool {
    decode(text).is_some()
}

fn decode(text: &str) -> Option<Signature> {
    Signature::from_der(&base64(text)?).ok()
}

/// Not a strict PEM reader: YAML and Helm indent and fold a key's lines.
fn keys_in(text: &str) -> Option<Vec<VerifyingKey>> {
    let key = |block: &str| {
        let (body, _) = block.split_once("-----END PUBLIC KEY-----")?;
        VerifyingKey::from_public_key_der(&base64(body)?).ok()
    };
    let keys: Vec<_> =
        text.split("-----BEGIN PUBLIC KEY-----").skip(1).map(key).collect::<Option<_>>()?;
    (!keys.is_empty()).then_some(keys)
}

fn base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}
