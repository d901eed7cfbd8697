//! The parts of an image that can be verified each without the others.

use std::ops::Range;

use osupgrade_catalog::Checksum;

use crate::format::SECTION;
use crate::hash::Hasher;
use crate::slot::is_zeros;

/// The SHA-256 of a whole section of zeros.
const OF_ZEROS: [u8; 32] = [
    0x83, 0xee, 0x47, 0x24, 0x53, 0x98, 0xad, 0xee, 0x79, 0xbd, 0x9c, 0x0a, 0x8b, 0xc5, 0x7b, 0x82,
    0x1e, 0x92, 0xab, 0xa1, 0x0f, 0x5f, 0x9a, 0xde, 0x8a, 0x5d, 0x1f, 0xae, 0x4d, 0x8c, 0x43, 0x02,
];

pub(crate) struct Section {
    /// Those that it has yet to be given.
    pub bytes: Range<u64>,
    check: Check,
}

enum Check {
    /// Given the rest of the bytes too, `hasher` comes to `checksum`.
    Hash { hasher: Box<Hasher>, checksum: Checksum },
    /// A file system's free space is zeros, and to compare those is far quicker than to hash them.
    Zeros { so_far: bool },
}

/// Hashes an image, and notes the state of the hash after each section. From those states the
/// read-back can repeat the parts of the one hash side by side.
pub(crate) struct Digest {
    hasher: Hasher,
    length: u64,
    sections: Vec<Section>,
    /// The state of the hash at the end of the last of `sections`.
    before: Hasher,
    /// Whether all the bytes since then are zeros.
    only_zeros: bool,
}

impl Section {
    pub(crate) fn new(bytes: Range<u64>, checksum: Checksum) -> Self {
        let check = if bytes.end - bytes.start == SECTION && checksum.as_bytes() == &OF_ZEROS {
            Check::Zeros { so_far: true }
        } else {
            Check::Hash { hasher: Box::new(Hasher::new()), checksum }
        };
        Self { bytes, check }
    }

    /// Takes the next of its bytes.
    pub(crate) fn take(&mut self, bytes: &[u8]) {
        self.bytes.start += bytes.len() as u64;
        match &mut self.check {
            Check::Hash { hasher, .. } => hasher.update(bytes),
            Check::Zeros { so_far } => *so_far &= is_zeros(bytes),
        }
    }

    /// Whether it was given all its bytes, and the right ones.
    pub(crate) fn passes(self) -> bool {
        match self.check {
            Check::Hash { hasher, checksum } => hasher.finish() == checksum,
            Check::Zeros { so_far } => so_far && self.bytes.start == self.bytes.end,
        }
    }
}

impl Digest {
    pub(crate) fn new() -> Self {
        let (hasher, before) = (Hasher::new(), Hasher::new());
        Self { hasher, length: 0, sections: Vec::new(), before, only_zeros: true }
    }

    /// A section can end only where `bytes` do.
    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.only_zeros = self.only_zeros && is_zeros(bytes);
        if self.length.is_multiple_of(SECTION) {
            self.end_section();
        }
    }

    pub(crate) fn finish(mut self) -> (Checksum, Vec<Section>) {
        if !self.length.is_multiple_of(SECTION) {
            self.end_section();
        }
        (self.hasher.finish(), self.sections)
    }

    fn end_section(&mut self) {
        let start = self.sections.last().map_or(0, |last| last.bytes.end);
        let before = std::mem::replace(&mut self.before, self.hasher.clone());
        let check = if std::mem::replace(&mut self.only_zeros, true) {
            Check::Zeros { so_far: true }
        } else {
            Check::Hash { hasher: Box::new(before), checksum: self.hasher.clone().finish() }
        };
        self.sections.push(Section { bytes: start..self.length, check });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::sha256;

    const LENGTH: usize = SECTION as usize;

    fn accepts(mut section: Section, bytes: &[u8]) -> bool {
        bytes.chunks(LENGTH / 2).for_each(|half| section.take(half));
        section.passes()
    }

    #[test]
    fn a_section_of_zeros_accepts_nothing_but_all_its_zeros() {
        let mut bytes = vec![0; LENGTH];
        let checksum = sha256(&bytes);
        let section = || Section::new(SECTION..2 * SECTION, checksum);
        assert!(matches!(section().check, Check::Zeros { .. }));
        assert!(accepts(section(), &bytes));
        assert!(!accepts(section(), &bytes[1..]));
        for at in [0, LENGTH - 1] {
            bytes[at] = 1;
            assert!(!accepts(section(), &bytes), "byte {at}");
            bytes[at] = 0;
        }
    }

    #[test]
    fn each_section_of_a_digest_accepts_its_own_bytes_and_no_others() {
        let mut image = vec![0; 2 * LENGTH + 5];
        image[LENGTH + 7] = 1;
        let digest = || {
            let mut digest = Digest::new();
            image.chunks(LENGTH / 2).for_each(|half| digest.update(half));
            digest.finish()
        };
        let (checksum, sections) = digest();
        assert_eq!(checksum, sha256(&image));
        let kinds = sections.iter().map(|section| matches!(section.check, Check::Zeros { .. }));
        assert_eq!(Vec::from_iter(kinds), [true, false, true]);
        for ((one, other), bytes) in sections.into_iter().zip(digest().1).zip(image.chunks(LENGTH))
        {
            assert!(accepts(one, bytes));
            assert!(!accepts(other, &[&[1], &bytes[1..]].concat()));
        }
    }
}
