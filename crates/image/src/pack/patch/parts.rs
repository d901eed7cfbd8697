//! Cuts the new image into what the old one has, and what has changed.

use std::collections::VecDeque;

use super::old::OldImage;
use super::streams::Streams;
use crate::format::{BLOCK, MAX_NEW, MAX_PIECES, Piece, fingerprint};
use crate::pack::error::PackError;
use crate::pack::input::{ImageFile, Input};
use crate::slot::is_zeros;

/// Changed bytes come in parts of at most this, so that they fill a segment.
const PART: usize = 64 << 10;

pub(super) enum Part {
    /// Zeros, or a copy.
    Known(Piece),
    Changed(Vec<u8>),
    /// A deflate stream that the old image does not have, and the length of its text.
    Stream {
        bytes: Vec<u8>,
        text: usize,
    },
}

pub(super) struct Parts<'a> {
    input: Input<'a>,
    /// Of the blocks that are yet to be read, as they were when the image was compressed.
    fingerprints: std::slice::Iter<'a, u64>,
    old: &'a OldImage,
    /// The old block that would continue the last copy.
    next_copy: u32,
    /// The last bytes that were read, if they have changed. A stream may go on past their end.
    changed: Vec<u8>,
    streams: Streams,
    ready: VecDeque<Part>,
}

impl<'a> Parts<'a> {
    pub(super) fn new(
        image: &'a ImageFile,
        fingerprints: &'a [u64],
        old: &'a OldImage,
    ) -> Result<Self, PackError> {
        Ok(Self {
            input: Input::open(image)?,
            fingerprints: fingerprints.iter(),
            old,
            next_copy: 0,
            changed: Vec::new(),
            streams: Streams::new(),
            ready: VecDeque::new(),
        })
    }

    /// As many of the next parts as one segment has room for.
    pub(super) fn next_segment(&mut self) -> Result<Option<Vec<Part>>, PackError> {
        let (mut parts, mut room) = (Vec::new(), MAX_NEW);
        while parts.len() < MAX_PIECES {
            // The last part that is ready may yet grow.
            while self.ready.len() < 2 && self.read()? {}
            let needed = match self.ready.front() {
                Some(Part::Known(_)) => 0,
                Some(Part::Changed(bytes)) => bytes.len(),
                Some(Part::Stream { text, .. }) => *text,
                None => break,
            };
            let Some(left) = room.checked_sub(needed) else { break };
            room = left;
            parts.extend(self.ready.pop_front());
        }
        Ok(Some(parts).filter(|parts| !parts.is_empty()))
    }

    /// Returns false at the image's end.
    fn read(&mut self) -> Result<bool, PackError> {
        let stride = self.input.next()?.unwrap_or_default();
        for block in stride.chunks(BLOCK) {
            let print = fingerprint(block);
            if self.fingerprints.next() != Some(&print) {
                return Err(PackError::Changed(self.input.path.to_owned()));
            }
            let length = block.len() as u64;
            if is_zeros(block) {
                self.add_known(Piece::Zeros { length });
            } else if let Some(block) = self.old.find(print, self.next_copy) {
                self.add_known(Piece::Copied { length, block });
            } else {
                self.changed.extend_from_slice(block);
            }
        }
        if stride.is_empty() {
            if self.fingerprints.len() > 0 {
                return Err(PackError::Changed(self.input.path.to_owned()));
            }
            self.cut_changed(self.changed.len());
        } else if self.changed.len() >= 2 * MAX_NEW {
            self.cut_changed(self.changed.len() - MAX_NEW);
        }
        Ok(!stride.is_empty())
    }

    fn add_known(&mut self, piece: Piece) {
        self.cut_changed(self.changed.len());
        let expected = self.next_copy;
        if let Piece::Copied { block, .. } = piece {
            self.next_copy = block + 1;
        }
        match (self.ready.back_mut(), piece) {
            (Some(Part::Known(Piece::Zeros { length })), Piece::Zeros { length: more }) => {
                *length += more;
            }
            (
                Some(Part::Known(Piece::Copied { length, .. })),
                Piece::Copied { length: more, block },
            ) if block == expected => *length += more,
            (_, piece) => self.ready.push_back(Part::Known(piece)),
        }
    }

    /// Makes parts of the changed bytes up to `end`, and of the streams that start before it.
    fn cut_changed(&mut self, end: usize) {
        let Self { changed, streams, ready, old, .. } = self;
        let plain =
            |bytes: &[u8]| Vec::from_iter(bytes.chunks(PART).map(|b| Part::Changed(b.into())));
        let (mut cut, mut searched) = (0, 0);
        while let Some((stream, text)) = streams.find(changed, searched..end) {
            searched = stream.end;
            let bytes = &changed[stream.clone()];
            // One that has only moved is cheaper to copy than to compress again.
            if !old.has_stream(bytes) {
                ready.extend(plain(&changed[cut..stream.start]));
                ready.push_back(Part::Stream { bytes: bytes.into(), text: text.len() });
                cut = stream.end;
            }
        }
        let end = end.max(searched);
        ready.extend(plain(&changed[cut..end]));
        changed.drain(..end);
    }
}
