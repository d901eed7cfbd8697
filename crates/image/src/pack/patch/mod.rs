//! A patch: the whole new image, told by what it has in common with an old one.

mod matches;
mod old;
mod parts;
mod pool;
mod samples;
mod streams;

use std::io;

use self::old::OldImage;
use self::parts::{Part, Parts};
use self::pool::Pool;
pub(super) use self::samples::Needs;
use super::error::PackError;
use super::frames::Framed;
use super::input::ImageFile;
use super::output::Spool;
use super::parallel::in_parallel;
use super::progress::Report;
use crate::format::{Diff, Piece, Segment, TableRow, deflate};
use crate::hash::sha256;

/// A patch that is yet to be put into the packed file.
pub(super) struct Made {
    pub rows: Vec<TableRow>,
    /// Each in a skippable frame.
    pub segments: Spool,
    pub needs: Needs,
}

/// `framed` is what `new` was packed into.
pub(super) fn make(
    old: &ImageFile,
    new: &ImageFile,
    framed: &Framed,
    mut out: Spool,
    [reading, patching]: [Report<'_>; 2],
) -> Result<Made, PackError> {
    let (old, pool) = OldImage::read(old, &framed.fingerprints, reading)?;
    let mut parts = Parts::new(new, &framed.fingerprints, &old)?;
    let (mut rows, mut needs, mut end) = (Vec::new(), Needs::new(&old), 0);
    in_parallel(
        || parts.next_segment(),
        |parts| encode(parts, &pool),
        |(segment, bytes)| {
            end += segment.pieces.iter().map(Piece::length).sum::<u64>();
            rows.push(TableRow { end, length: bytes.len() as u32, checksum: sha256(&bytes) });
            needs.add(&segment);
            patching(end, framed.size);
            out.write_skippable(&bytes)
        },
    )?;
    Ok(Made { rows, segments: out, needs })
}

fn encode(parts: Vec<Part>, pool: &Pool) -> io::Result<(Segment, Vec<u8>)> {
    let (mut pieces, mut new) = (Vec::new(), Vec::new());
    for part in parts {
        let (piece, bytes) = match part {
            Part::Known(piece) => (piece, Vec::new()),
            Part::Changed(bytes) => (Piece::Changed { length: bytes.len() }, bytes),
            Part::Stream { bytes, text } => undo(bytes, text),
        };
        new.extend(bytes);
        match (pieces.last_mut(), piece) {
            (Some(Piece::Changed { length }), Piece::Changed { length: more }) => *length += more,
            (_, piece) => pieces.push(piece),
        }
    }
    let mut old = pool.most_like(&new);
    let mut matches = matches::find(&old.bytes, &new);
    old.keep_matched(&mut matches);
    let diff = Diff::new(&old.bytes, &new, &matches);
    let mut segment = Segment { excerpts: old.excerpts, pieces, diff };
    let bytes = segment.to_bytes().or_else(|_| {
        // A great many poor matches can take more room than the bytes themselves.
        (segment.excerpts, segment.diff) = (Vec::new(), Diff::new(&[], &new, &[]));
        segment.to_bytes()
    })?;
    Ok((segment, bytes))
}

/// The piece for a deflate stream, and what the diff has to make for it.
fn undo(stream: Vec<u8>, text_length: usize) -> (Piece, Vec<u8>) {
    let (length, mut text) = (stream.len(), vec![0; text_length]);
    match deflate::inflate(&stream, &mut text).and_then(|_| deflate::undo(&stream, &text)) {
        Some(recipe) => (Piece::Deflated { length, text: text_length, recipe }, text),
        None => (Piece::Changed { length }, stream),
    }
}
