//! A patch, which makes the whole image from the running slot.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::BlockSource;
use crate::Error;
use crate::delta::assembly::Assembly;
use crate::delta::origin::Origin;
use crate::delta::plan::Need;
use crate::format::{BLOCK, Extent, GROUP, Index, Piece, Sample, Segment, SegmentEntry};
use crate::format::{fingerprint, groups_around, offset_of};
use crate::hash::sha256;
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::transfers::{Reader, transfers};
use crate::workers::Workers;

/// So many segments are opened side by side while one is written. Those with gzip files take a while.
const AHEAD: usize = 2;

pub(in crate::delta) struct Patch {
    /// Which of the index's it is.
    number: usize,
    running: Arc<Slot>,
    origin: Arc<Origin>,
}

/// A segment whose changes have been made.
struct Opened {
    /// Each with the bytes of the image that it gives.
    pieces: Vec<(Piece, Range<u64>)>,
    changes: Vec<u8>,
}

/// Joins stretches of the image, which start and end anywhere, into whole groups of blocks.
#[derive(Default)]
struct Groups {
    /// Where in the image `bytes` are. A group starts there.
    start: u64,
    bytes: Vec<u8>,
}

impl Patch {
    /// The patch whose old image the running slot is most like, if it is like any.
    pub(in crate::delta) fn that_fits(
        index: &Index,
        running: &Arc<Slot>,
        origin: &Arc<Origin>,
    ) -> Option<Self> {
        let fitting = (index.patches.iter().enumerate())
            .filter_map(|(number, patch)| Some((misfits(&patch.samples, running)?, number)));
        let (_, number) = fitting.min()?;
        Some(Self { number, running: running.clone(), origin: origin.clone() })
    }

    /// The segments that are worth their bytes.
    fn segments(&self, assembly: &Assembly) -> Result<io::Result<Vec<SegmentEntry>>, Error> {
        let (index, image) = (&*assembly.index, &self.origin.image);
        let patch = &index.patches[self.number];
        let table = image.pieces(&[patch.table.bytes()], 1).next()?;
        let need = Need { index, lacks: |block| assembly.lacks(block), seekable: image.seekable };
        let all =
            check(&table, &patch.table).and_then(|()| patch.segments(&table, index.header.size));
        Ok(all.map(|segments| need.worthwhile(segments)))
    }

    fn lay_out(
        &self,
        Opened { pieces, changes }: Opened,
        groups: &mut Groups,
        assembly: &mut Assembly,
    ) -> Result<(), Error> {
        let wanted = |gives: &Range<u64>| -> Vec<Range<u64>> {
            transfers(gives.clone())
                .filter(|part| assembly.lacks_any(groups_around(part)))
                .collect()
        };
        let pieces =
            Vec::from_iter(pieces.into_iter().map(|(p, gives)| (p, wanted(&gives), gives)));
        let copies = pieces.iter().flat_map(|(piece, parts, gives)| {
            let from = if let Piece::Copied { block, .. } = piece { Some(*block) } else { None };
            let old = move |block, at: u64| offset_of(block) + (at - gives.start);
            parts.iter().filter_map(move |part| from.map(|b| old(b, part.start)..old(b, part.end)))
        });
        let (mut reader, mut changes) = (Reader::new(&self.running, copies), &changes[..]);
        let zeros = vec![0; TRANSFER];
        for (piece, parts, gives) in &pieces {
            let made = match piece {
                Piece::Zeros { .. } | Piece::Copied { .. } => &[][..],
                _ => changes.split_off(..piece.length() as usize).unwrap_or_default(),
            };
            let mut unreported = piece.length();
            for part in parts {
                assembly.check_cancelled()?;
                let length = (part.end - part.start) as usize;
                let bytes = match piece {
                    Piece::Zeros { .. } => &zeros[..length],
                    // What cannot be read is as good as changed.
                    Piece::Copied { .. } => reader.next().unwrap_or_default(),
                    _ => &made[(part.start - gives.start) as usize..][..length],
                };
                groups.add(part.start, bytes, assembly)?;
                assembly.progress.send_modify(|now| now.read += length as u64);
                unreported -= length as u64;
            }
            assembly.progress.send_modify(|now| now.read += unreported);
        }
        Ok(())
    }
}

impl BlockSource for Patch {
    /// A patch only saves bytes, so whatever is wrong with one leaves its blocks to later sources.
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let segments = self.segments(assembly)?.unwrap_or_else(|error| {
            tracing::warn!("going on without the patch: {error}");
            Vec::new()
        });
        tracing::info!(segments = segments.len(), "downloading a patch");
        let ranges: Vec<_> = segments.iter().map(|segment| segment.extent.bytes()).collect();
        let mut downloads = self.origin.image.pieces(&ranges, 1);
        let total: u64 = segments.iter().map(|entry| entry.gives.end - entry.gives.start).sum();
        assembly.progress.send_modify(|now| {
            (now.reusing, now.read_total) = (true, now.read_total + total);
        });

        let running = self.running.clone();
        let mut opener = Workers::new(AHEAD, move |(entry, bytes)| open(&entry, bytes, &running));
        let (mut groups, mut damage) = (Groups::default(), None);
        let mut segments = segments.into_iter();
        loop {
            while opener.pending() <= AHEAD
                && let Some(entry) = segments.next()
            {
                opener.give((entry, downloads.next()?));
            }
            match opener.take() {
                Some(Ok(opened)) => self.lay_out(opened, &mut groups, assembly)?,
                Some(Err(error)) => damage = Some(error),
                None => break,
            }
        }
        if let Some(error) = damage {
            tracing::warn!("going on without a part of the patch: {error}");
        }
        Ok(())
    }
}

/// How many samples differ in the slot, unless that is too many for it to hold their image.
pub(super) fn misfits(samples: &[Sample], slot: &Slot) -> Option<usize> {
    let (mut buffer, most) = (Buffer::new(BLOCK), samples.len() / 8);
    let differs = |sample: &&Sample| {
        let read = slot.read(&mut buffer, offset_of(sample.block), BLOCK);
        read.is_err() || fingerprint(buffer.bytes()) != sample.fingerprint
    };
    Some(samples.iter().filter(differs).take(most + 1).count()).filter(|count| *count <= most)
}

fn check(bytes: &[u8], extent: &Extent) -> io::Result<()> {
    let matches = sha256(bytes) == extent.checksum;
    matches.then_some(()).ok_or_else(|| io::Error::other("it does not match its checksum"))
}

fn open(entry: &SegmentEntry, bytes: Vec<u8>, running: &Slot) -> io::Result<Opened> {
    check(&bytes, &entry.extent)?;
    let segment = Segment::parse(&bytes)?;
    drop(bytes);
    if segment.pieces.iter().map(Piece::length).sum::<u64>() != entry.gives.end - entry.gives.start
    {
        return Err(io::Error::other("a segment is not as long as its table says"));
    }
    let mut buffer = Buffer::new(TRANSFER);
    // Bytes that cannot be read are as good as changed ones: they spoil what is made from them.
    let changes =
        segment.changes(|offset, bytes| _ = running.read_unaligned(&mut buffer, offset, bytes))?;
    let mut end = entry.gives.start;
    let place = |piece: Piece| {
        let start = end;
        end += piece.length();
        (piece, start..end)
    };
    Ok(Opened { pieces: segment.pieces.into_iter().map(place).collect(), changes })
}

impl Groups {
    /// `offset` is not before the end of what was added last. A group with a gap in it is dropped.
    fn add(&mut self, offset: u64, bytes: &[u8], assembly: &mut Assembly) -> Result<(), Error> {
        if offset > self.start + self.bytes.len() as u64 {
            self.start = offset.next_multiple_of(GROUP as u64);
            self.bytes.clear();
        }
        let early = self.start.saturating_sub(offset) as usize;
        self.bytes.extend_from_slice(bytes.get(early..).unwrap_or_default());
        let length = self.bytes.len();
        let is_last = self.start + length as u64 == assembly.index.header.size;
        let whole = if is_last { length } else { length - length % GROUP };
        assembly.offer((self.start / BLOCK as u64) as u32, &self.bytes[..whole])?;
        self.bytes.drain(..whole);
        self.start += whole as u64;
        Ok(())
    }
}
