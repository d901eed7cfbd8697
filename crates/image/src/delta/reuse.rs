//! The blocks that need no download: those of either slot, and zeros.

use std::cmp::Reverse;

use super::assembly::Assembly;
use super::finder::Finder;
use crate::Error;
use crate::format::{BLOCK, ZEROS, fingerprint, offset_of};
use crate::slot::{Buffer, Slot, TRANSFER};

/// Bounds the memory of the list of moves. Further blocks are copied or downloaded instead.
const MAX_MOVES: usize = 1 << 18;

/// Blocks in a row that the idle slot holds in the wrong place. They fit in one transfer.
pub(super) struct Move {
    from: u32,
    to: u32,
    count: u32,
}

/// How much of a slot is searched. An older image is not much larger than this one, however
/// large its partition.
pub(super) fn extent(slot: &Slot, image_size: u64) -> u64 {
    slot.capacity.min(2 * image_size + (64 << 20))
}

/// Keeps what the idle slot has in the right place, and notes what it has elsewhere. It only reads.
pub(super) fn survey_idle_slot(assembly: &mut Assembly) -> Result<Vec<Move>, Error> {
    let (index, slot) = (assembly.index.clone(), assembly.slot.clone());
    let mut finder = Finder::new(&index.fingerprints, |_| true);
    let mut moves: Vec<Move> = Vec::new();
    scan(assembly, &slot, |assembly, first, bytes| {
        bytes.chunks(BLOCK).zip(first..).for_each(|(bytes, block)| assembly.keep(block, bytes));
        let earlier = moves.len();
        for (to, source) in finder.find(bytes).filter(|(to, _)| assembly.lacks(*to)) {
            let (from, has_room) = (first + source as u32, moves.len() < MAX_MOVES);
            match moves[earlier..].last_mut() {
                Some(last) if (last.from + last.count, last.to + last.count) == (from, to) => {
                    last.count += 1;
                }
                _ if has_room => moves.push(Move { from, to, count: 1 }),
                _ => break,
            }
        }
        Ok(())
    })?;
    Ok(moves)
}

/// As `memmove` does, this goes against the direction of each move, so that it reads a block
/// before it overwrites it. Where files have swapped places one is lost, and comes from elsewhere.
pub(super) fn move_within_idle_slot(
    assembly: &mut Assembly,
    mut moves: Vec<Move>,
) -> Result<(), Error> {
    moves.sort_unstable_by_key(|m| if m.from < m.to { Ok(Reverse(m.to)) } else { Err(m.to) });
    let total = moves.iter().map(|m| offset_of(m.count)).sum::<u64>();
    assembly.progress.send_modify(|progress| progress.read_total += total);
    let mut buffer = Buffer::new(TRANSFER);
    for Move { from, to, count } in moves {
        assembly.check_cancelled()?;
        if (to..to + count).any(|block| assembly.lacks(block))
            && assembly.slot.read(&mut buffer, offset_of(from), count as usize * BLOCK).is_ok()
        {
            assembly.offer_all(to, buffer.bytes())?;
        }
        assembly.progress.send_modify(|progress| progress.read += offset_of(count));
    }
    Ok(())
}

pub(super) fn write_zeros(assembly: &mut Assembly) -> Result<(), Error> {
    let (index, zeros) = (assembly.index.clone(), fingerprint(&ZEROS));
    let mut blocks = (0..).zip(&index.fingerprints).filter(|(_, print)| **print == zeros);
    blocks.try_for_each(|(block, _)| assembly.offer(block, &ZEROS))
}

/// The slot may be mounted read-write. What is written is the very bytes that were checked.
pub(super) fn copy_from_running_slot(assembly: &mut Assembly, slot: &Slot) -> Result<(), Error> {
    let index = assembly.index.clone();
    let mut finder = Finder::new(&index.fingerprints, |block| assembly.lacks(block));
    scan(assembly, slot, |assembly, _, bytes| {
        let mut found = finder.find(bytes);
        found.try_for_each(|(block, source)| assembly.offer(block, &bytes[source * BLOCK..]))
    })
}

/// Hands on each transfer of a slot, with its first block's number, while anything is missing.
fn scan(
    assembly: &mut Assembly,
    slot: &Slot,
    mut each: impl FnMut(&mut Assembly, u32, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let extent = extent(slot, assembly.index.header.size);
    let mut buffer = Buffer::new(TRANSFER);
    let mut unreadable = None;
    for offset in (0..extent).step_by(TRANSFER) {
        assembly.check_cancelled()?;
        let length = (extent - offset).min(TRANSFER as u64);
        if !assembly.is_complete() {
            match slot.read(&mut buffer, offset, length as usize) {
                Ok(()) => each(assembly, (offset / BLOCK as u64) as u32, buffer.bytes())?,
                // A new image may be just what a slot with bad sectors needs.
                Err(error) => unreadable = Some(error),
            }
        }
        assembly.progress.send_modify(|progress| progress.read += length);
    }
    if let Some(error) = unreadable {
        tracing::warn!("{error}; what could not be read is not reused");
    }
    Ok(())
}
