//! Finds the deflate streams of gzip files, and those in zlib's format, as SquashFS has them.
//!
//! It goes by their headers, and so needs to know no file system.

use std::ops::Range;

use flate2::bufread::GzDecoder;

use crate::format::{MAX_NEW, deflate};

/// The recipe of a shorter stream would be most of it.
const MIN_STREAM: usize = 192;
/// A stream that is so much shorter than its text is cheap as it is.
const MAX_RATIO: usize = 32;

pub(super) struct Streams {
    /// That of the stream that was found last.
    text: Vec<u8>,
}

impl Streams {
    pub(super) fn new() -> Self {
        Self { text: vec![0; MAX_NEW] }
    }

    /// The first stream whose header starts within `starts`, and its text.
    pub(super) fn find(
        &mut self,
        bytes: &[u8],
        starts: Range<usize>,
    ) -> Option<(Range<usize>, &[u8])> {
        let (stream, text) = starts.into_iter().find_map(|header| {
            let start = header + header_length(&bytes[header..])?;
            let (length, text) = deflate::inflate(&bytes[start..], &mut self.text)?;
            let pays = length >= MIN_STREAM && (length + 1..=length * MAX_RATIO).contains(&text);
            pays.then_some((start..start + length, text))
        })?;
        Some((stream, &self.text[..text]))
    }
}

fn header_length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [0x1f, 0x8b, 0x08, ..] => {
            let member = GzDecoder::new(bytes);
            member.header().map(|_| bytes.len() - member.get_ref().len())
        }
        // A window of 32 KiB, and any level but the fastest.
        [0x78, 0x5e | 0x9c | 0xda, ..] => Some(2),
        _ => None,
    }
}
