//! The token that all agents share. A request has an HMAC of its path and never the token itself, so
//! a host that poses as a peer learns nothing with which to ask for more.

use std::fs;
use std::path::Path;

use osupgrade_catalog::decode_text;
use ring::hmac;

use crate::SettingsError;

const SCHEME: &str = "HMAC-SHA256 ";
/// Whoever sees a request can guess at the token offline.
const MIN_LENGTH: usize = 16;

pub(super) struct Token(hmac::Key);

impl Token {
    pub(super) fn load(path: &Path) -> Result<Self, SettingsError> {
        let invalid =
            |problem| SettingsError::Path { key: "peers.tokenFile", path: path.into(), problem };
        let bytes = fs::read(path).map_err(|error| invalid(error.to_string()))?;
        match decode_text(&bytes).trim() {
            text if text.len() < MIN_LENGTH => Err(invalid(format!(
                "the token has under {MIN_LENGTH} characters; make one with `openssl rand -hex 32`"
            ))),
            text => Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()))),
        }
    }

    /// The `Authorization` header for this path.
    pub(super) fn authorize(&self, path: &str) -> String {
        format!("{SCHEME}{}", hex::encode(hmac::sign(&self.0, path.as_bytes())))
    }

    pub(super) fn accepts(&self, path: &str, authorization: &[u8]) -> bool {
        let tag = authorization.strip_prefix(SCHEME.as_bytes()).map(hex::decode);
        matches!(tag, Some(Ok(tag)) if hmac::verify(&self.0, path.as_bytes(), &tag).is_ok())
    }
}
