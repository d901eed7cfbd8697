//! Tells the files of other updaters, which have an image inside, from images.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{fmt, io};

/// The end of a file that would hold a RAUC signature.
pub(crate) const TAIL: usize = (64 << 10) + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bundle {
    Rauc,
    Mender,
}

impl Bundle {
    /// It leaves the file's position alone.
    pub fn of(file: &File) -> io::Result<Option<Self>> {
        let length = file.metadata()?.len();
        let read = |offset: u64| {
            let mut bytes = vec![0; (length - offset).min(TAIL as u64) as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        };
        Ok(Self::by_head(&read(0)?).or(Self::by_tail(&read(length.saturating_sub(TAIL as u64))?)))
    }

    /// A Mender artifact is a tar archive whose first file is `version` and names the format.
    pub(crate) fn by_head(head: &[u8]) -> Option<Self> {
        let is_mender = head.get(257..262) == Some(b"ustar")
            && head.starts_with(b"version\0")
            && head.windows(8).take(1024).any(|word| word == b"\"mender\"");
        is_mender.then_some(Self::Mender)
    }

    /// A RAUC bundle starts as any SquashFS does. It ends in a CMS signature and that one's length.
    pub(crate) fn by_tail(tail: &[u8]) -> Option<Self> {
        const PKCS7: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07";
        let (rest, length) = tail.split_last_chunk()?;
        let length = usize::try_from(u64::from_be_bytes(*length)).ok()?;
        let der = rest.get(rest.len().checked_sub(length)?..)?;
        let names_pkcs7 = |offset| der.get(offset..).is_some_and(|r: &[u8]| r.starts_with(PKCS7));
        (der.first() == Some(&0x30) && (2..=5).any(names_pkcs7)).then_some(Self::Rauc)
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rauc => "a RAUC bundle",
            Self::Mender => "a Mender artifact",
        })
    }
}
