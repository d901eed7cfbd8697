//! The blocks that either slot has, wherever it has them.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::BlockSource;
use super::finder::Finder;
use crate::Error;
use crate::delta::assembly::Assembly;
use crate::delta::origin::Origin;
use crate::delta::plan::Need;
use crate::format::{BLOCK, List, offset_of};
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::transfers::{Reader, transfers};

/// Bounds the memory of the list of moves. Further blocks are copied or downloaded instead.
const MAX_MOVES: usize = 1 << 18;
/// A search finds only some of what a patch has left. So its list of fingerprints is downloaded
/// only if the frames would cost this many times as much.
const FRAMES_PER_LIST: u64 = 4;

/// The blocks that the idle slot holds in the wrong place.
pub(in crate::delta) struct IdleSlot {
    moves: Vec<Move>,
}

/// Blocks in a row, which fit in one transfer.
#[derive(Clone, Copy)]
struct Move {
    from: u32,
    to: u32,
    count: u32,
}

/// It may be mounted read-write. What is written is the very bytes that were checked.
pub(in crate::delta) struct RunningSlot {
    pub slot: Arc<Slot>,
    pub origin: Arc<Origin>,
}

impl IdleSlot {
    /// Completes the assembly if the slot holds the image, and else reads little.
    pub(in crate::delta) fn keep_until_it_differs(assembly: &mut Assembly) -> Result<(), Error> {
        let (slot, size) = (assembly.slot.clone(), assembly.index.header.size);
        scan(assembly, &slot, size, |assembly, first, bytes| {
            assembly.keep(first, bytes);
            let differs = assembly.lacks_any(first..first + bytes.len().div_ceil(BLOCK) as u32);
            Ok(if differs { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
    }

    /// Keeps what the slot has in the right place. If the blocks' fingerprints are known, it also
    /// notes what the slot has elsewhere. It only reads.
    pub(in crate::delta) fn survey(assembly: &mut Assembly) -> Result<Self, Error> {
        let (slot, size) = (assembly.slot.clone(), assembly.index.header.size);
        let fingerprints = assembly.fingerprints();
        let mut finder = fingerprints.as_ref().map(|prints| Finder::new(prints, |_| true));
        let extent = if finder.is_some() { searched(&slot, size) } else { size };
        let mut moves: Vec<Move> = Vec::new();
        scan(assembly, &slot, extent, |assembly, first, bytes| {
            assembly.keep(first, bytes);
            let (earlier, found) = (moves.len(), finder.iter_mut().flat_map(|f| f.find(bytes)));
            for (to, source) in found.filter(|(to, _)| assembly.lacks(*to)) {
                let (from, has_room) = (first + source as u32, moves.len() < MAX_MOVES);
                match moves[earlier..].last_mut() {
                    Some(last) if (last.from + last.count, last.to + last.count) == (from, to) => {
                        last.count += 1;
                    }
                    _ if has_room => moves.push(Move { from, to, count: 1 }),
                    _ => break,
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        // As `memmove` does, go against the direction of each move, so that a block is read before
        // it is overwritten. Where files have swapped places one is lost, and comes from elsewhere.
        moves.sort_unstable_by_key(|m| if m.from < m.to { Ok(Reverse(m.to)) } else { Err(m.to) });
        Ok(Self { moves })
    }
}

impl BlockSource for IdleSlot {
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let total = self.moves.iter().map(|m| offset_of(m.count)).sum::<u64>();
        assembly.progress.send_modify(|progress| progress.read_total += total);
        let mut buffer = Buffer::new(TRANSFER);
        for &Move { from, to, count } in &self.moves {
            assembly.check_cancelled()?;
            if assembly.lacks_any(to..to + count)
                && assembly.slot.read(&mut buffer, offset_of(from), count as usize * BLOCK).is_ok()
            {
                assembly.offer(to, buffer.bytes())?;
            }
            assembly.progress.send_modify(|progress| progress.read += offset_of(count));
        }
        Ok(())
    }
}

impl BlockSource for RunningSlot {
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let index = assembly.index.clone();
        if let (None, List::InImage(list)) = (assembly.fingerprints(), &index.list) {
            let seekable = self.origin.image.seekable;
            let need = Need { index: &index, lacks: |block| assembly.lacks(block), seekable };
            if need.cost() <= FRAMES_PER_LIST * u64::from(list.length) {
                return Ok(());
            }
        }
        let fingerprints = assembly.learn_fingerprints(&self.origin)?;
        let mut finder = Finder::new(&fingerprints, |block| assembly.lacks(block));
        let extent = searched(&self.slot, index.header.size);
        scan(assembly, &self.slot, extent, |assembly, _, bytes| {
            for (block, source) in finder.find(bytes) {
                assembly.offer(block, &bytes[source * BLOCK..][..BLOCK])?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}

/// How much of a slot is searched. An older image is not much larger than this one, however
/// large its partition.
fn searched(slot: &Slot, image_size: u64) -> u64 {
    slot.capacity.min(2 * image_size + (64 << 20))
}

/// Hands on each transfer of a slot up to `end`, with its first block's number, while anything is
/// missing.
fn scan(
    assembly: &mut Assembly,
    slot: &Arc<Slot>,
    end: u64,
    mut each: impl FnMut(&mut Assembly, u32, &[u8]) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let before = assembly.progress.borrow().read;
    assembly.progress.send_modify(|now| (now.reusing, now.read_total) = (true, before + end));
    let (mut reader, mut unreadable) = (Reader::new(slot, transfers(0..end)), None);
    for range in transfers(0..end) {
        assembly.check_cancelled()?;
        let flow = match reader.next() {
            Ok(bytes) => each(assembly, (range.start / BLOCK as u64) as u32, bytes)?,
            // A new image may be just what a slot with bad sectors needs.
            Err(error) => {
                unreadable = Some(error);
                ControlFlow::Continue(())
            }
        };
        assembly.progress.send_modify(|now| now.read = before + range.end);
        if flow.is_break() || assembly.is_complete() {
            break;
        }
    }
    assembly.progress.send_modify(|now| now.read_total = now.read);
    if let Some(error) = unreadable {
        tracing::warn!("{error}; what could not be read is not reused");
    }
    Ok(())
}
