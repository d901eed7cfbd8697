//! Signatures as `cosign sign-blob` and `openssl dgst -sha256 -sign` make them.
//!
//! They sign the file's SHA-256, which the catalog gives, so they are checked before any download.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use osupgrade_catalog::{Checksum, IndexLink, decode_pem};

use crate::key::{Key, could_be_signature};
use crate::{SetupError, SignatureError};

#[derive(Clone, Debug, Default)]
pub struct TrustedKeys(Vec<Key>);

/// Whether a trusted key signed the image's file, and whether one signed its index. At least one
/// is true.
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

    /// An index holds its image's checksum, so its signature covers both. The reverse does not
    /// hold: an index that nobody signed could describe any content.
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
        let signed = |key: &Key| key.signed(checksum, &signature);
        self.0.iter().any(signed).then_some(()).ok_or(SignatureError::Untrusted(checksum))
    }
}

/// Whether this text has the form of a signature.
pub fn is_signature(text: &str) -> bool {
    decode(text).is_some()
}

fn decode(text: &str) -> Option<Vec<u8>> {
    let bytes = STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
    bytes.filter(|bytes| could_be_signature(bytes))
}

fn keys_in(text: &str) -> Option<Vec<Key>> {
    let blocks = decode_pem(text)?.into_iter().filter(|block| block.tag() == "PUBLIC KEY");
    let keys = blocks.map(|block| Key::from_der(block.contents()));
    let keys: Vec<_> = keys.collect::<Option<_>>()?;
    (!keys.is_empty()).then_some(keys)
}
