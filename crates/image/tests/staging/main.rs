//! Staging from a real socket into real files.
#![cfg(test)]

mod delta;
mod whole;

use base64::prelude::{BASE64_STANDARD, Engine};
use osupgrade_catalog::Checksum;
use osupgrade_image::Error;
use p256::ecdsa::signature::hazmat::PrehashSigner;
use p256::ecdsa::{Signature, SigningKey};
use p256::pkcs8::{EncodePublicKey, LineEnding};

#[track_caller]
fn assert_error<T: std::fmt::Debug>(result: Result<T, Error>, reason: &str, words: &str) {
    let error = result.expect_err(words);
    assert_eq!(error.reason(), reason, "{error}");
    assert!(error.to_string().contains(words), "{error} should say {words}");
    assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
}

fn sha256(bytes: &[u8]) -> Checksum {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    <[u8; 32]>::try_from(digest.as_ref()).unwrap().into()
}

fn key(seed: u8) -> SigningKey {
    SigningKey::from_slice(&[seed; 32]).unwrap()
}

fn public_key(seed: u8) -> String {
    key(seed).verifying_key().to_public_key_pem(LineEnding::CRLF).unwrap()
}

fn sign(seed: u8, checksum: Checksum) -> Option<String> {
    let signature: Signature = key(seed).sign_prehash(checksum.as_bytes()).unwrap();
    Some(BASE64_STANDARD.encode(signature.to_der()))
}
