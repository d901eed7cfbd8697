//! SHA-256 of a stream.

use osupgrade_catalog::Checksum;
use ring::digest::{Context, SHA256};

#[derive(Clone)]
pub(crate) struct Hasher(Context);

impl Hasher {
    pub(crate) fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub(crate) fn finish(self) -> Checksum {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.finish().as_ref());
        bytes.into()
    }
}

pub fn sha256(bytes: &[u8]) -> Checksum {
    Checksum::of(bytes)
}
