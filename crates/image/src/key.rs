//! One public key, of a kind that cosign, openssl or a key management service signs with.

use osupgrade_catalog::Checksum;
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::pkcs8::DecodePublicKey;
use rsa::Pss;
use rsa::sha2::Sha256;
use rsa::traits::PublicKeyParts;

/// The lengths of keys of 2048 to 8192 bits, and so of their signatures.
const RSA_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;

#[derive(Clone, Debug)]
pub(crate) enum Key {
    P256(p256::ecdsa::VerifyingKey),
    P384(p384::ecdsa::VerifyingKey),
    Rsa(rsa::PublicKey),
}

impl Key {
    /// From the content of a `PUBLIC KEY` block.
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let p256 = DecodePublicKey::from_public_key_der(der).map(Self::P256);
        let ecdsa = p256.or_else(|_| DecodePublicKey::from_public_key_der(der).map(Self::P384));
        ecdsa.ok().or_else(|| {
            let key = rsa::PublicKey::from_public_key_der(der).ok()?;
            RSA_BYTES.contains(&key.size()).then_some(Self::Rsa(key))
        })
    }

    /// Whether this key signed the file that has this checksum.
    pub(crate) fn signed(&self, checksum: Checksum, signature: &[u8]) -> bool {
        let digest = checksum.as_bytes();
        match self {
            Self::P256(key) => p256::ecdsa::Signature::from_der(signature)
                .is_ok_and(|signature| key.verify_prehash(digest, &signature).is_ok()),
            // A key management service uses P-384 only with SHA-384, and the catalog has no SHA-384
            // of the file. So it may sign the checksum's text, `sha256:…`, in place of the file.
            Self::P384(key) => p384::ecdsa::Signature::from_der(signature).is_ok_and(|signature| {
                key.verify_prehash(digest, &signature).is_ok()
                    || key.verify(checksum.to_string().as_bytes(), &signature).is_ok()
            }),
            Self::Rsa(key) => {
                // openssl and the key management services choose different lengths of salt.
                let pss = Pss::<Sha256> { salt_len: None, ..Pss::new() };
                key.pkcs1v15_verify_prehash::<Sha256>(digest, signature).is_ok()
                    || key.verify(pss, digest, signature).is_ok()
            }
        }
    }
}

/// Whether some key could have made these bytes.
pub(crate) fn could_be_signature(bytes: &[u8]) -> bool {
    // Any P-256 signature also has the form of one by P-384.
    let is_ecdsa = p384::ecdsa::Signature::from_der(bytes).is_ok();
    // An RSA signature has no structure, but a text file of the right length is none.
    is_ecdsa
        || (RSA_BYTES.contains(&bytes.len())
            && bytes.len().is_multiple_of(128)
            && !bytes.is_ascii())
}
