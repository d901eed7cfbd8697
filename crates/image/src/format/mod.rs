//! The index and the patches, as docs/index-format.md specifies them. No I/O of their own.

mod index;
mod segment;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use twox_hash::XxHash3_64;

pub(crate) use self::index::{Frame, HEADER, Header, Index, Patch, Sample, SegmentEntry};
pub(crate) use self::segment::{MAX_PREFIX_BLOCKS, MAX_SEGMENT_BLOCKS, Segment};

/// The unit of reuse. File systems start each file on such a boundary.
pub(crate) const BLOCK: usize = 4096;
pub(crate) const ZEROS: [u8; BLOCK] = [0; BLOCK];
/// The largest image that has an index, which takes an agent 3 MiB of memory for each GiB.
pub(crate) const MAX_IMAGE: u64 = 32 << 30;
pub(crate) const MAX_FRAME_BLOCKS: u32 = 256;
pub(crate) const MAX_PATCHES: usize = 64;

/// Finds and checks blocks quickly, but is no defence against forgery: the image's digest is.
pub(crate) fn fingerprint(block: &[u8]) -> u64 {
    XxHash3_64::oneshot(block)
}

pub(crate) fn offset_of(block: u32) -> u64 {
    u64::from(block) * BLOCK as u64
}

/// Reads the fields that both formats are made of.
struct Fields<R>(R);

impl<R: Read> Fields<R> {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// A number from 1 to `most`.
    fn amount(&mut self, what: &str, most: u32) -> io::Result<u32> {
        let amount = self.u32()?;
        require((1..=most).contains(&amount), || format!("{what} is {amount}, not 1 to {most}"))?;
        Ok(amount)
    }

    /// A count of at most `most`, and that many items.
    fn list<T>(
        &mut self,
        what: &str,
        most: usize,
        mut item: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        let count = self.u32()? as usize;
        require(count <= most, || format!("it has {count} {what}, over the limit of {most}"))?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], mut put: impl FnMut(&mut Vec<u8>, &T)) {
    out.extend((items.len() as u32).to_le_bytes());
    items.iter().for_each(|item| put(out, item));
}

fn require<T: Into<String>>(holds: bool, otherwise: impl FnOnce() -> T) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, otherwise().into())) }
}

/// The most that zstd makes of so many blocks, and room for a segment's lists.
const fn packed_limit(blocks: u32) -> u32 {
    blocks * BLOCK as u32 + (64 << 10)
}
