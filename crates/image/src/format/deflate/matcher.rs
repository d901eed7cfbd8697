//! Predicts the tokens that gzip and zlib choose for a text, at their levels 4 to 9.
//!
//! Published patches hold only where this was wrong. So it is part of the format, and what it
//! predicts must never change.

const MIN_MATCH: usize = 3;
const MAX_MATCH: usize = 258;
const WINDOW: usize = 1 << 15;
/// A match is nearer than this.
const REACH: usize = WINDOW - MAX_MATCH - MIN_MATCH - 1;
/// From further away, the shortest match is not worth its bits.
const REACH_OF_SHORTEST: u16 = 4096;

/// A literal, or a copy of earlier text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token {
    pub length: u16,
    pub distance: u16,
}

impl Token {
    pub(super) const LITERAL: Self = Self { length: 1, distance: 0 };
}

/// How hard a level searches.
#[derive(Clone, Copy)]
struct Effort {
    /// After a match this long, the next byte gets a quarter of the tries.
    good: usize,
    /// After a match this long, the next byte is not tried.
    lazy: usize,
    /// A match this long ends the search.
    nice: usize,
    tries: usize,
}

pub(super) struct Matcher<'a> {
    text: &'a [u8],
    effort: Effort,
    /// The last position that has each hash, and for each position the one before it that has its
    /// hash. 0 is none.
    last: Vec<u32>,
    earlier: Vec<u32>,
    /// The positions before this one are in those tables.
    known: usize,
    /// The match for whose sake the byte before it was predicted to be a literal.
    deferred: Option<(usize, Token)>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(text: &'a [u8], level: u8) -> Option<Self> {
        let (good, lazy, nice, tries) = match level {
            4 => (4, 4, 16, 16),
            5 => (8, 16, 32, 32),
            6 => (8, 16, 128, 128),
            7 => (8, 32, 128, 256),
            8 => (32, 128, 258, 1024),
            9 => (32, 258, 258, 4096),
            _ => return None,
        };
        let effort = Effort { good, lazy, nice, tries };
        let (last, earlier) = (vec![0; WINDOW], vec![0; WINDOW.min(text.len())]);
        Some(Self { text, effort, last, earlier, known: 0, deferred: None })
    }

    /// The token that starts at `at`, which is greater with each call.
    pub(super) fn predict(&mut self, at: usize) -> Token {
        let deferred = self.deferred.take().filter(|(start, _)| *start == at);
        let here = deferred.map(|(_, token)| token).or_else(|| self.longer(at, MIN_MATCH - 1));
        let is_worthwhile = |token: &Token| {
            usize::from(token.length) > MIN_MATCH || token.distance <= REACH_OF_SHORTEST
        };
        let Some(here) = here.filter(is_worthwhile) else { return Token::LITERAL };
        if usize::from(here.length) < self.effort.lazy
            && let Some(next) = self.longer(at + 1, here.length.into())
        {
            self.deferred = Some((at + 1, next));
            return Token::LITERAL;
        }
        here
    }

    /// The nearest of the longest matches at `at`, if that has more than `best` bytes.
    fn longer(&mut self, at: usize, mut best: usize) -> Option<Token> {
        let ahead = &self.text[at..self.text.len().min(at + MAX_MATCH)];
        if ahead.len() <= best {
            return None;
        }
        for position in self.known..at {
            let last = &mut self.last[hash(&self.text[position..])];
            self.earlier[position % WINDOW] = std::mem::replace(last, position as u32);
        }
        self.known = at;

        let Effort { good, nice, tries, .. } = self.effort;
        let (mut start, mut found) = (self.last[hash(ahead)] as usize, None);
        for _ in 0..if best >= good { tries / 4 } else { tries } {
            if start <= at.saturating_sub(REACH) {
                break;
            }
            let there = &self.text[start..];
            if there[best - 1..=best] == ahead[best - 1..=best] {
                let length = there.iter().zip(ahead).take_while(|(a, b)| a == b).count();
                if length > best {
                    best = length;
                    found = Some(Token { length: length as u16, distance: (at - start) as u16 });
                    if length >= nice.min(ahead.len()) {
                        break;
                    }
                }
            }
            start = self.earlier[start % WINDOW] as usize;
        }
        found
    }
}

fn hash(bytes: &[u8]) -> usize {
    (usize::from(bytes[0]) << 10 ^ usize::from(bytes[1]) << 5 ^ usize::from(bytes[2])) % WINDOW
}
