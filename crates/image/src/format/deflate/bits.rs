//! Bits, from the lowest of each byte to the highest.

use std::io;

#[derive(Clone)]
pub(super) struct BitReader<'a> {
    bytes: &'a [u8],
    /// In bits.
    pub position: usize,
}

#[derive(Default)]
pub(super) struct BitWriter {
    bytes: Vec<u8>,
    /// Fewer than eight bits, which wait for the rest of their byte.
    held: u32,
    count: u32,
}

impl<'a> BitReader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub(super) fn bit(&mut self) -> io::Result<u32> {
        let byte = self.bytes.get(self.position / 8).ok_or(io::ErrorKind::UnexpectedEof)?;
        let bit = byte >> (self.position % 8) & 1;
        self.position += 1;
        Ok(bit.into())
    }

    pub(super) fn bits(&mut self, count: u32) -> io::Result<u32> {
        (0..count).try_fold(0, |number, place| Ok(number | self.bit()? << place))
    }

    pub(super) fn align(&mut self) {
        self.position = self.position.next_multiple_of(8);
    }
}

impl BitWriter {
    /// `count` is at most 16.
    pub(super) fn put(&mut self, number: u32, count: u32) {
        self.held |= (number & ((1 << count) - 1)) << self.count;
        self.count += count;
        while self.count >= 8 {
            self.bytes.push(self.held as u8);
            (self.held, self.count) = (self.held >> 8, self.count - 8);
        }
    }

    /// Puts the bits of `from`, up to the position `end`.
    pub(super) fn copy(&mut self, mut from: BitReader<'_>, end: usize) -> io::Result<()> {
        (from.position..end).try_for_each(|_| from.bit().map(|bit| self.put(bit, 1)))
    }

    pub(super) fn align(&mut self) {
        self.put(0, (8 - self.count) % 8);
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.align();
        self.bytes
    }
}
