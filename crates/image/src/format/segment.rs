//! A part of a patch: how to make a stretch of the new image from the old one.

use std::io;

use super::block::{BLOCK, MAX_IMAGE, offset_of};
use super::deflate;
use super::diff::Diff;
use super::fields::{Fields, invalid, put_counted, put_signed, put_varint, require};

// These bound an agent's memory.
/// The bytes that a diff makes, and those that it makes them from.
pub(crate) const MAX_NEW: usize = 4 << 20;
pub(crate) const MAX_OLD: usize = 6 << 20;
pub(crate) const MAX_PIECES: usize = 1 << 14;
pub(crate) const MAX_EXCERPTS: usize = 1 << 14;
/// A segment's bytes, before and after they are decompressed.
pub(super) const MAX_PACKED: usize = 6 << 20;
const MAX_UNPACKED: usize = 7 << 20;

const LEVEL: i32 = 19;

/// Bytes of the old image that the diff draws on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Excerpt {
    pub offset: u64,
    pub length: usize,
    /// If they are a deflate stream, the diff draws on its text, which is this long.
    pub text: Option<usize>,
}

/// The next bytes of the new image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Zeros {
        length: u64,
    },
    /// The old image has them, from the start of a block on.
    Copied {
        length: u64,
        block: u32,
    },
    /// The diff makes them.
    Changed {
        length: usize,
    },
    /// They are a deflate stream, and the diff makes its text.
    Deflated {
        length: usize,
        text: usize,
        recipe: Vec<u8>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub excerpts: Vec<Excerpt>,
    pub pieces: Vec<Piece>,
    pub diff: Diff,
}

impl Excerpt {
    /// How many bytes the diff sees.
    pub(crate) fn expanded(&self) -> usize {
        self.text.unwrap_or(self.length)
    }
}

impl Piece {
    pub(crate) fn length(&self) -> u64 {
        match *self {
            Self::Zeros { length } | Self::Copied { length, .. } => length,
            Self::Changed { length } | Self::Deflated { length, .. } => length as u64,
        }
    }

    /// How many bytes the diff makes for it.
    fn expanded(&self) -> usize {
        match *self {
            Self::Zeros { .. } | Self::Copied { .. } => 0,
            Self::Changed { length } | Self::Deflated { text: length, .. } => length,
        }
    }
}

impl Segment {
    /// Fails if that would be more than an agent takes.
    pub(crate) fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let Diff { steps, literals, gaps, addends } = &self.diff;
        let streams = [&self.layout(), steps, literals, gaps, addends];
        let mut out = Vec::new();
        for stream in streams {
            put_varint(&mut out, stream.len() as u64);
            put_counted(&mut out, &zstd::bulk::compress(stream, LEVEL)?);
        }
        let unpacked: usize = streams.iter().map(|stream| stream.len()).sum();
        require(unpacked <= MAX_UNPACKED && out.len() <= MAX_PACKED, || "a segment is too large")?;
        Ok(out)
    }

    pub(crate) fn parse(bytes: &[u8]) -> io::Result<Self> {
        let (mut fields, mut room) = (Fields(bytes), MAX_UNPACKED);
        let mut stream = || {
            let length = fields.up_to("a stream's length", room)?;
            room -= length;
            zstd::bulk::decompress(fields.counted()?, length)
        };
        let (layout, steps, literals) = (stream()?, stream()?, stream()?);
        let diff = Diff { steps, literals, gaps: stream()?, addends: stream()? };
        let mut layout = Fields(&layout[..]);
        Ok(Self { excerpts: excerpts(&mut layout)?, pieces: pieces(&mut layout)?, diff })
    }

    /// The bytes of the pieces that are `Changed` or `Deflated`, joined. `read` gets bytes of the
    /// old image. Those may be wrong, which spoils only what is made from them.
    pub(crate) fn changes(&self, mut read: impl FnMut(u64, &mut [u8])) -> io::Result<Vec<u8>> {
        let mut old = vec![0; self.excerpts.iter().map(Excerpt::expanded).sum()];
        let mut rest = &mut old[..];
        for excerpt in &self.excerpts {
            let space = rest.split_off_mut(..excerpt.expanded()).unwrap_or_default();
            if excerpt.text.is_some() {
                let mut stream = vec![0; excerpt.length];
                read(excerpt.offset, &mut stream);
                deflate::inflate(&stream, space);
            } else {
                read(excerpt.offset, space);
            }
        }
        let mut new = self.diff.apply(&old, self.pieces.iter().map(Piece::expanded).sum())?;
        drop(old);

        // No stream is longer than its text, so this can be done in place.
        let (mut from, mut to) = (0, 0);
        for piece in self.pieces.iter().filter(|piece| piece.expanded() > 0) {
            let (made, length) = (from..from + piece.expanded(), piece.length() as usize);
            from = made.end;
            if let Piece::Deflated { recipe, .. } = piece {
                let mut stream = deflate::redo(&new[made], recipe).unwrap_or_default();
                stream.resize(length, 0);
                new[to..to + length].copy_from_slice(&stream);
            } else {
                new.copy_within(made, to);
            }
            to += length;
        }
        new.truncate(to);
        new.shrink_to_fit();
        Ok(new)
    }

    fn layout(&self) -> Vec<u8> {
        let (mut out, mut end) = (Vec::new(), 0);
        put_varint(&mut out, self.excerpts.len() as u64);
        for Excerpt { offset, length, text } in &self.excerpts {
            put_signed(&mut out, *offset as i64 - end);
            put_varint(&mut out, *length as u64);
            put_varint(&mut out, text.unwrap_or(0) as u64);
            end = *offset as i64 + *length as i64;
        }
        let mut next_block = 0;
        put_varint(&mut out, self.pieces.len() as u64);
        for piece in &self.pieces {
            put_varint(&mut out, piece.length());
            match piece {
                Piece::Zeros { .. } => out.push(0),
                Piece::Copied { length, block } => {
                    out.push(1);
                    put_signed(&mut out, i64::from(*block) - next_block);
                    next_block = i64::from(*block) + (length / BLOCK as u64) as i64;
                }
                Piece::Changed { .. } => out.push(2),
                Piece::Deflated { text, recipe, .. } => {
                    out.push(3);
                    put_varint(&mut out, *text as u64);
                    put_counted(&mut out, recipe);
                }
            }
        }
        out
    }
}

fn excerpts(fields: &mut Fields<&[u8]>) -> io::Result<Vec<Excerpt>> {
    let (mut end, mut room) = (0_u64, MAX_OLD);
    let count = fields.up_to("the number of excerpts", MAX_EXCERPTS)?;
    let read = |_| {
        let offset = end.wrapping_add_signed(fields.signed()?);
        require(offset <= MAX_IMAGE, || "an excerpt lies outside of any image")?;
        let length = fields.up_to("an excerpt's length", room)?;
        let text = Some(fields.up_to("an excerpt's text", room)?).filter(|text| *text > 0);
        let excerpt = Excerpt { offset, length, text };
        require(length <= excerpt.expanded(), || "a deflate stream is longer than its text")?;
        (end, room) = (offset + length as u64, room - excerpt.expanded());
        Ok(excerpt)
    };
    (0..count).map(read).collect()
}

fn pieces(fields: &mut Fields<&[u8]>) -> io::Result<Vec<Piece>> {
    let (mut next_block, mut room) = (0_i64, MAX_NEW);
    let count = fields.up_to("the number of pieces", MAX_PIECES)?;
    let read = |_| {
        let length = fields.varint()?;
        require((1..=MAX_IMAGE).contains(&length), || format!("a piece has {length} bytes"))?;
        let piece = match fields.array()? {
            [0] => Piece::Zeros { length },
            [1] => {
                let block = u32::try_from(next_block + fields.signed()?).unwrap_or(u32::MAX);
                require(offset_of(block) <= MAX_IMAGE, || "a piece lies outside of any image")?;
                next_block = i64::from(block) + (length / BLOCK as u64) as i64;
                Piece::Copied { length, block }
            }
            [2] => {
                require(length <= room as u64, || "a segment has too many changes")?;
                Piece::Changed { length: length as usize }
            }
            [3] => {
                let text = fields.up_to("a piece's text", room)?;
                require(length <= text as u64, || "a deflate stream is longer than its text")?;
                Piece::Deflated { length: length as usize, text, recipe: fields.counted()?.into() }
            }
            [kind] => return Err(invalid(format!("a piece is of kind {kind}"))),
        };
        room -= piece.expanded();
        Ok(piece)
    };
    (0..count).map(read).collect()
}
