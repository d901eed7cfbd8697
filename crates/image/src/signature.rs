//! Signatures as `cosign sign-blob` and `openssl dgst -sha256 -sign` make them.
//!
//! They sign a SHA-256 that follows from the catalog alone, so they are checked before any download.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use osupgrade_catalog::{Checksum, DigestSource, PartName, Release, StagedPart};
use osupgrade_catalog::{StagedRelease, decode_pem};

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

    /// A signature of the manifest covers every part and index.
    ///
    /// A single root image may have its file or its index signed instead. An index holds its
    /// image's checksum, so its signature covers both. The reverse does not hold: an index that
    /// nobody signed could describe any content.
    pub fn trust(&self, release: &Release) -> Result<Trust, SignatureError> {
        let signature = release.signature.as_deref();
        let (checksum, index) =
            match (self.check(release.manifest_checksum(), signature), release.single()) {
                (Err(_), Some(root)) => (root.checksum, root.index.as_ref()),
                (signed, _) => return signed.map(|()| Trust { file: true, index: true }),
            };
        let by_index = index.map(|index| self.check(index.checksum, index.signature.as_deref()));
        match (self.check(checksum, signature), by_index) {
            (file, Some(Ok(()))) => Ok(Trust { file: file.is_ok(), index: true }),
            (Ok(()), _) => Ok(Trust { file: true, index: false }),
            (Err(SignatureError::Missing), Some(Err(error))) | (Err(error), _) => Err(error),
        }
    }

    /// Whether a trusted key signed the very files from which the digests of `staged` came.
    ///
    /// An index can claim to describe any image. So if a part was verified against an index, a
    /// signature of the image, or of another index, proves nothing about it.
    pub fn vouch_for(&self, staged: &StagedRelease, release: &Release) -> bool {
        let Ok(trust) = self.trust(release) else { return false };
        let is_covered = |(name, part): (&PartName, &StagedPart)| match part.source {
            DigestSource::File => trust.file,
            DigestSource::Index(checksum) => {
                let index = release.parts.get(name).and_then(|part| part.index.as_ref());
                trust.index && index.is_some_and(|index| index.checksum == checksum)
            }
            DigestSource::Status => false,
        };
        staged.checksum == release.checksum()
            && (self.is_empty() || staged.parts.iter().all(is_covered))
    }

    /// With no keys, every image passes.
    fn check(&self, checksum: Checksum, signature: Option<&str>) -> Result<(), SignatureError> {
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
