//! Several reads or writes of a slot at once. Direct I/O has no read-ahead or write-behind of its
//! own, so without these the disk and the processor would wait for each other.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::watch;

use crate::slot::{Buffer, Slot, TRANSFER};
use crate::workers::Workers;
use crate::{Error, Progress};

/// How many transfers the disk is given at a time.
const DEPTH: usize = 3;
/// A disk with a large cache is told to flush it after so many bytes, while the next ones are being
/// made. Otherwise all of that work would wait for the last sync.
const FLUSH: usize = 64 << 20;

/// `range`, in parts of one transfer at most.
pub(crate) fn transfers(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(TRANSFER).map(move |start| start..end.min(start + TRANSFER as u64))
}

/// A buffer, and whether the read into it went well.
type Filled = (Buffer, Result<(), Error>);

/// Reads ranges of a slot ahead of their use. Each starts on a block, and fits in one transfer.
pub(crate) struct Reader<I> {
    ranges: I,
    workers: Workers<(Buffer, Range<u64>), Filled>,
    current: Option<Buffer>,
}

impl<I: Iterator<Item = Range<u64>>> Reader<I> {
    pub(crate) fn new(slot: &Arc<Slot>, ranges: I) -> Self {
        let slot = slot.clone();
        let workers = Workers::new(DEPTH, move |(mut buffer, range): (Buffer, Range<u64>)| {
            let read = slot.read(&mut buffer, range.start, (range.end - range.start) as usize);
            (buffer, read)
        });
        Self { ranges, workers, current: None }
    }

    /// The bytes of the next range. Past the last range there are none.
    pub(crate) fn next(&mut self) -> Result<&[u8], Error> {
        while self.workers.pending() < DEPTH
            && let Some(range) = self.ranges.next()
        {
            let buffer = self.current.take().unwrap_or_else(|| Buffer::new(TRANSFER));
            self.workers.give((buffer, range));
        }
        let Some((buffer, read)) = self.workers.take() else { return Ok(&[]) };
        let buffer = self.current.insert(buffer);
        read.map(|()| buffer.bytes())
    }
}

/// Writes to a slot while its caller goes on. Once this is dropped, nothing writes any more.
pub(crate) struct Writer {
    writes: Workers<(Buffer, u64), Result<Buffer, Error>>,
    flushes: Workers<(), Result<(), Error>>,
    /// Bytes since the last flush began.
    unflushed: usize,
}

impl Writer {
    pub(crate) fn new(slot: &Arc<Slot>, progress: &watch::Sender<Progress>) -> Self {
        let (slot, flushed, progress) = (slot.clone(), slot.clone(), progress.clone());
        let writes = Workers::new(DEPTH, move |(buffer, offset): (Buffer, u64)| {
            slot.write(&buffer, offset)?;
            progress.send_modify(|progress| progress.written += buffer.length as u64);
            Ok(buffer)
        });
        Self { writes, flushes: Workers::new(1, move |()| flushed.sync()), unflushed: 0 }
    }

    /// Starts to write `buffer`, and leaves an empty one in its place. An error is that of an
    /// earlier write.
    pub(crate) fn write(&mut self, buffer: &mut Buffer, offset: u64) -> Result<(), Error> {
        self.unflushed += buffer.length;
        if self.unflushed >= FLUSH {
            self.flushes.take().transpose()?;
            self.flushes.give(());
            self.unflushed = 0;
        }
        let written =
            if self.writes.pending() < DEPTH { None } else { self.writes.take().transpose()? };
        let mut empty = written.unwrap_or_else(|| Buffer::new(TRANSFER));
        empty.length = 0;
        self.writes.give((std::mem::replace(buffer, empty), offset));
        Ok(())
    }

    /// Waits for every write. The slot is yet to be synced.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        std::iter::from_fn(|| self.writes.take()).try_for_each(|written| written.map(drop))?;
        self.flushes.take().unwrap_or(Ok(()))
    }
}
