//! A deflate stream, taken apart into its text and a short recipe, and made again bit for bit.
//!
//! A small change in a text changes all of its stream from there on, so a patch holds the change
//! in the text. No library can be asked to compress that again, since each release of each makes
//! other bits. The recipe has each block's header, and the tokens that [`Matcher`] does not predict.

mod bits;
mod codes;
mod matcher;
#[cfg(test)]
mod tests;

use std::io;

use flate2::{Decompress, FlushDecompress, Status};

use self::bits::{BitReader, BitWriter};
use self::codes::Header;
use self::matcher::{Matcher, Token};
use super::fields::{Fields, invalid, put_counted, put_varint, require};

/// The most common first.
const LEVELS: [u8; 6] = [9, 6, 7, 8, 5, 4];
/// A stream from another kind of compressor is left alone if more of its tokens than one in so
/// many are not predicted, as its recipe would take much of what its text saves.
const TOKENS_PER_MISS: usize = 16;

struct Block {
    /// Its bits, and zeros up to a whole byte.
    header: Vec<u8>,
    /// Of its text.
    length: usize,
    /// A stored block has none.
    tokens: Vec<Token>,
}

/// Inflates the stream that `bytes` start with. If that ends well and its text fits, returns the
/// lengths of the stream and of the text.
pub(crate) fn inflate(bytes: &[u8], text: &mut [u8]) -> Option<(usize, usize)> {
    let mut inflater = Decompress::new(false);
    let status = inflater.decompress(bytes, text, FlushDecompress::Finish).ok()?;
    let lengths = (inflater.total_in() as usize, inflater.total_out() as usize);
    (status == Status::StreamEnd).then_some(lengths)
}

/// A short recipe by which [`redo`] makes `stream` from its `text`, if there is one.
pub(crate) fn undo(stream: &[u8], text: &[u8]) -> Option<Vec<u8>> {
    let blocks = blocks(stream).ok()?;
    let tokens: usize = blocks.iter().map(|block| block.tokens.len()).sum();
    let (mut best, mut most_misses) = (None, tokens / TOKENS_PER_MISS);
    for level in LEVELS {
        let Some((recipe, misses)) = recipe(&blocks, text, level, most_misses) else { continue };
        best = Some(recipe);
        // Even at the right level a few are missed, where the compressor has slid its window.
        if misses <= tokens / 1024 {
            break;
        }
        most_misses = misses - 1;
    }
    // A recipe has no room for oddities, such as padding that is not zeros.
    let is_exact = |recipe: &Vec<u8>| redo(text, recipe).is_ok_and(|made| made == stream);
    best.filter(|recipe| recipe.len() <= stream.len() / 2).filter(is_exact)
}

/// A recipe, however long.
#[cfg(any(test, fuzzing))]
pub(super) fn any_recipe(stream: &[u8], text: &[u8]) -> Option<Vec<u8>> {
    recipe(&blocks(stream).ok()?, text, 6, usize::MAX).map(|(recipe, _)| recipe)
}

pub(crate) fn redo(text: &[u8], recipe: &[u8]) -> io::Result<Vec<u8>> {
    let (mut recipe, mut out, mut at) = (Fields(recipe), BitWriter::default(), 0);
    let [level] = recipe.array()?;
    let mut matcher = Matcher::new(text, level).ok_or_else(|| invalid("an unknown level"))?;
    loop {
        let mut bits = BitReader::new(recipe.0);
        let Header { is_last, codes } = Header::read(&mut bits)?;
        out.copy(BitReader::new(recipe.bytes(bits.position.div_ceil(8))?), bits.position)?;
        let end = at + recipe.up_to("a block's length", text.len() - at)?;
        let mut misses = Fields(recipe.counted()?);
        if let Some(codes) = codes {
            let mut miss = next_miss(&mut misses, at, end)?;
            while at < end {
                let mut token = matcher.predict(at);
                if let Some((_, actual)) = miss.filter(|(start, _)| *start == at) {
                    (token, miss) = (actual, next_miss(&mut misses, at, end)?);
                }
                codes.put_token(&mut out, token, text[at])?;
                at += usize::from(token.length);
            }
            require(at == end, || "a token crosses the end of its block")?;
            codes.put_end(&mut out)?;
        } else {
            let length = (end - at) as u32;
            out.align();
            out.put(length, 16);
            out.put(!length, 16);
            text[at..end].iter().for_each(|byte| out.put((*byte).into(), 8));
            at = end;
        }
        if is_last {
            return Ok(out.finish());
        }
    }
}

/// The next token that is not as predicted, and where it starts.
fn next_miss(
    misses: &mut Fields<&[u8]>,
    previous: usize,
    end: usize,
) -> io::Result<Option<(usize, Token)>> {
    if misses.0.is_empty() {
        return Ok(None);
    }
    let start = previous + misses.up_to("the way to a token", end - previous)?;
    let length = 1 + misses.up_to("a token's length", 257)? as u16;
    let distance = misses.up_to("a token's distance", 1 << 15)? as u16;
    Ok(Some((start, Token { length, distance })))
}

/// The recipe for one level and the number of tokens that it misses, unless that is over `most`.
fn recipe(blocks: &[Block], text: &[u8], level: u8, most: usize) -> Option<(Vec<u8>, usize)> {
    let mut matcher = Matcher::new(text, level)?;
    let (mut recipe, mut count, mut end) = (vec![level], 0, 0);
    for block in blocks {
        let (mut misses, mut at, mut previous) = (Vec::new(), end, end);
        end = Some(end + block.length).filter(|end| *end <= text.len())?;
        for token in &block.tokens {
            if matcher.predict(at) != *token {
                count = Some(count + 1).filter(|count| *count <= most)?;
                put_varint(&mut misses, (at - previous) as u64);
                put_varint(&mut misses, (token.length - 1).into());
                put_varint(&mut misses, token.distance.into());
                previous = at;
            }
            at += usize::from(token.length);
        }
        recipe.extend(&block.header);
        put_varint(&mut recipe, block.length as u64);
        put_counted(&mut recipe, &misses);
    }
    Some((recipe, count))
}

fn blocks(stream: &[u8]) -> io::Result<Vec<Block>> {
    let (mut input, mut blocks) = (BitReader::new(stream), Vec::new());
    loop {
        let (start, mut header, mut tokens) = (input.clone(), BitWriter::default(), Vec::new());
        let Header { is_last, codes } = Header::read(&mut input)?;
        header.copy(start, input.position)?;
        let length = if let Some(codes) = codes {
            while let Some(token) = codes.read_token(&mut input)? {
                tokens.push(token);
            }
            tokens.iter().map(|token| usize::from(token.length)).sum()
        } else {
            input.align();
            let length = input.bits(16)? as usize;
            input.position += 16 + 8 * length;
            length
        };
        blocks.push(Block { header: header.finish(), length, tokens });
        if is_last {
            return Ok(blocks);
        }
    }
}
