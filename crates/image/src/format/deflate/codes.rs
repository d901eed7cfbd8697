//! The header of a deflate block, and the Huffman codes that it gives: RFC 1951, section 3.2.

use std::io;

use super::bits::{BitReader, BitWriter};
use super::matcher::Token;
use crate::format::fields::{invalid, require};

const END_OF_BLOCK: usize = 256;
const MAX_BITS: usize = 15;
const LENGTHS_ORDER: [usize; 19] =
    [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
/// The least number that each symbol stands for, and how many extra bits add to it.
const LENGTHS: [(u16, u32); 29] = {
    let mut ranges = ranges(3, 4);
    ranges[28] = (258, 0);
    ranges
};
const DISTANCES: [(u16, u32); 30] = ranges(1, 2);

pub(super) struct Header {
    pub is_last: bool,
    /// None if the block is stored.
    pub codes: Option<Codes>,
}

pub(super) struct Codes {
    /// Also of lengths, and of the block's end.
    literals: Code,
    distances: Code,
}

struct Code {
    /// How many symbols have each length.
    counts: [u32; MAX_BITS + 1],
    /// In the order of their words.
    symbols: Vec<usize>,
    /// Each symbol's word as it is written, and its length.
    words: Vec<(u32, u32)>,
}

impl Header {
    pub(super) fn read(input: &mut BitReader<'_>) -> io::Result<Self> {
        let is_last = input.bit()? == 1;
        let codes = match input.bits(2)? {
            0 => None,
            1 => Some(Codes::fixed()),
            2 => Some(Codes::read(input)?),
            _ => return Err(invalid("a deflate block is of the reserved type")),
        };
        Ok(Self { is_last, codes })
    }
}

impl Codes {
    fn fixed() -> Self {
        let literals = [&[8; 144][..], &[9; 112], &[7; 24], &[8; 8]].concat();
        Self { literals: Code::new(&literals), distances: Code::new(&[5; 30]) }
    }

    fn read(input: &mut BitReader<'_>) -> io::Result<Self> {
        let literals = 257 + input.bits(5)? as usize;
        let total = literals + 1 + input.bits(5)? as usize;
        let mut lengths = [0; 19];
        for symbol in &LENGTHS_ORDER[..4 + input.bits(4)? as usize] {
            lengths[*symbol] = input.bits(3)?;
        }
        let (code, mut lengths) = (Code::new(&lengths), Vec::new());
        while lengths.len() < total {
            let (length, times) = match code.read(input)? {
                16 => (lengths.last().copied().unwrap_or(0), 3 + input.bits(2)?),
                17 => (0, 3 + input.bits(3)?),
                18 => (0, 11 + input.bits(7)?),
                length => (length as u32, 1),
            };
            lengths.extend(std::iter::repeat_n(length, times as usize));
        }
        let (literals, distances) = lengths[..total].split_at(literals);
        Ok(Self { literals: Code::new(literals), distances: Code::new(distances) })
    }

    /// None at the block's end.
    pub(super) fn read_token(&self, input: &mut BitReader<'_>) -> io::Result<Option<Token>> {
        let length = match self.literals.read(input)? {
            ..END_OF_BLOCK => return Ok(Some(Token::LITERAL)),
            END_OF_BLOCK => return Ok(None),
            symbol => read_number(&LENGTHS, symbol - END_OF_BLOCK - 1, input)?,
        };
        let distance = read_number(&DISTANCES, self.distances.read(input)?, input)?;
        Ok(Some(Token { length, distance }))
    }

    /// `byte` is the first of those that the token stands for.
    pub(super) fn put_token(&self, out: &mut BitWriter, token: Token, byte: u8) -> io::Result<()> {
        if token == Token::LITERAL {
            return self.literals.put(out, byte.into());
        }
        self.literals.put_number(out, &LENGTHS, END_OF_BLOCK + 1, token.length)?;
        self.distances.put_number(out, &DISTANCES, 0, token.distance)
    }

    pub(super) fn put_end(&self, out: &mut BitWriter) -> io::Result<()> {
        self.literals.put(out, END_OF_BLOCK)
    }
}

impl Code {
    fn new(lengths: &[u32]) -> Self {
        let mut symbols = Vec::from_iter((0..lengths.len()).filter(|symbol| lengths[*symbol] > 0));
        symbols.sort_by_key(|symbol| lengths[*symbol]);
        let (mut counts, mut words) = ([0; MAX_BITS + 1], vec![(0, 0); lengths.len()]);
        // The next word, from the highest bit down.
        let mut next = 0_u32;
        for &symbol in &symbols {
            let length = lengths[symbol];
            counts[length as usize] += 1;
            words[symbol] = (next.reverse_bits(), length);
            next = next.wrapping_add(1 << (32 - length));
        }
        Self { counts, symbols, words }
    }

    fn read(&self, input: &mut BitReader<'_>) -> io::Result<usize> {
        // `rank` is the word's place among those that are at least as long as what has been read.
        let (mut rank, mut shorter) = (0, 0);
        for count in &self.counts[1..] {
            rank = rank << 1 | input.bit()?;
            if rank < *count {
                return Ok(self.symbols[(shorter + rank) as usize]);
            }
            (rank, shorter) = (rank - count, shorter + count);
        }
        Err(invalid("a deflate block has a word that is not in its code"))
    }

    fn put(&self, out: &mut BitWriter, symbol: usize) -> io::Result<()> {
        let (word, length) = self.words.get(symbol).copied().unwrap_or_default();
        out.put(word, length);
        require(length > 0, || "a deflate block's code lacks a symbol")
    }

    fn put_number(
        &self,
        out: &mut BitWriter,
        ranges: &[(u16, u32)],
        first_symbol: usize,
        number: u16,
    ) -> io::Result<()> {
        let range = ranges.partition_point(|(least, _)| *least <= number).checked_sub(1);
        let range = range.ok_or_else(|| invalid("a deflate match is too short or too near"))?;
        let (least, extra) = ranges[range];
        self.put(out, first_symbol + range)?;
        out.put((number - least).into(), extra);
        Ok(())
    }
}

fn read_number(ranges: &[(u16, u32)], range: usize, input: &mut BitReader<'_>) -> io::Result<u16> {
    let (least, extra) = ranges.get(range).ok_or_else(|| invalid("a reserved deflate symbol"))?;
    Ok(least + input.bits(*extra)? as u16)
}

/// After twice `step` symbols with no extra bits, every `step` symbols have one more.
const fn ranges<const N: usize>(mut least: u16, step: usize) -> [(u16, u32); N] {
    let (mut ranges, mut symbol) = ([(0, 0); N], 0);
    while symbol < N {
        let extra = (symbol / step).saturating_sub(1) as u32;
        ranges[symbol] = (least, extra);
        (least, symbol) = (least + (1 << extra), symbol + 1);
    }
    ranges
}
