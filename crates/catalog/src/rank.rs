//! What a version's text says of its place in time.
//!
//! [`Rank`] has a total order, for sorting. [`Rank::compare`] gives the same answer, or none where
//! that order would be a guess, since a wrong guess skips a node or takes it back unasked.

use std::cmp::Ordering;

/// After a date, these mean "before that date's release". Anything else, such as `hotfix`, is later.
const PRERELEASE_WORDS: [&str; 5] = ["rc", "alpha", "beta", "pre", "dev"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// `1.2.3`, or a year, month and day. Zeros at the end are dropped.
    numbers: Vec<u64>,
    stage: Stage,
    /// What follows a `+`, or a date.
    build: Vec<Token>,
    /// How many commits `git describe` counted since the tag.
    commits: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Prerelease(Vec<Token>),
    Release,
}

/// In this order, `1.0.0-1` < `1.0.0-alpha` < `1.0.0-alpha.1` < `1.0.0-alpha1`, as in SemVer.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    Dot,
    Number(u64),
    Text(String),
    CommitId(String),
}

impl Rank {
    /// `None` for a name such as `bookworm`. The text has no leading `v`.
    pub(crate) fn of(text: &str) -> Option<Self> {
        let text = text.strip_suffix("-dirty").unwrap_or(text);
        let (tag, commits) = described(text).unwrap_or((text, 0));
        // `2026.12.1-rc1` is a semantic version too, and is read as one.
        let mut rank = match tag.as_bytes().get(4) {
            Some(b'.') => Self::dotted(tag).or_else(|| Self::dated(tag)),
            _ => Self::dated(tag).or_else(|| Self::dotted(tag)),
        }?;
        while rank.numbers.pop_if(|number| *number == 0).is_some() {}
        Some(Self { commits, ..rank })
    }

    pub(crate) fn is_prerelease(&self) -> bool {
        self.stage != Stage::Release || self.commits > 0
    }

    /// Never `Equal`: `1.2` and `1.2.0` rank the same, yet name different releases.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        let is_known = match (&self.stage, &other.stage) {
            _ if self.numbers != other.numbers => true,
            // `k3s1` and `k3s2` count the builds of one release; `debian` and `ubuntu` do not.
            (a, b) if a == b => self.build.iter().zip(&other.build).all(|pair| {
                matches!(pair, (Token::Number(_), Token::Number(_))) || pair.0 == pair.1
            }),
            (Stage::Prerelease(a), Stage::Prerelease(b)) => {
                let difference = a.iter().zip(b).find(|(a, b)| a != b);
                difference.is_none_or(|(a, b)| !a.is_commit_id() && !b.is_commit_id())
            }
            // `1.4.0-f3a9c1e` may have been built before the tag or after it.
            (Stage::Prerelease(tokens), _) | (_, Stage::Prerelease(tokens)) => {
                !tokens.first().is_some_and(Token::is_commit_id)
            }
            (Stage::Release, Stage::Release) => true,
        };
        Some(self.cmp(other)).filter(|order| is_known && order.is_ne())
    }

    /// `1.2.3`, with `-rc1` or `~rc1`, and `+build`.
    fn dotted(text: &str) -> Option<Self> {
        let (rest, build) = text.split_once('+').unwrap_or((text, ""));
        let (numbers, stage) = match rest.split_once(['-', '~']) {
            Some((numbers, pre)) => (numbers, Stage::Prerelease(tokens(pre))),
            None => (rest, Stage::Release),
        };
        let numbers = numbers.split('.').map(number).collect::<Option<_>>()?;
        Some(Self { numbers, stage, build: tokens(build), commits: 0 })
    }

    /// A date, and whatever follows it.
    fn dated(text: &str) -> Option<Self> {
        let (mut numbers, mut rest) = date(text)?;
        // `2026-12-01.2` and `2026-12-01-2` count the releases of one day.
        while let Some((word, after)) = rest.strip_prefix(['.', '-']).map(first_word)
            && let Some(count) = number(word)
        {
            numbers.push(count);
            rest = after;
        }
        let suffix = rest.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let letters = suffix.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let is_early = rest.starts_with('~')
            || (!rest.starts_with('+') && PRERELEASE_WORDS.contains(&&*letters.to_lowercase()));
        let (stage, build) = match suffix.split_once('+').unwrap_or((suffix, "")) {
            (pre, build) if is_early => (Stage::Prerelease(tokens(pre)), build),
            _ => (Stage::Release, suffix),
        };
        Some(Self { numbers, stage, build: tokens(build), commits: 0 })
    }
}

impl Token {
    fn is_commit_id(&self) -> bool {
        matches!(self, Self::CommitId(_))
    }
}

/// The tag and the count in `v2.8.1-14-g3c07a9d`.
fn described(text: &str) -> Option<(&str, u64)> {
    let (rest, id) = text.rsplit_once("-g")?;
    let (tag, count) = rest.rsplit_once('-')?;
    (id.len() >= 4 && is_hex(id)).then_some((tag, number(count)?))
}

/// The numbers in `2026-12`, `2026-12-01`, `2026.12.01`, `20261201` or `202612011030` at the start
/// of a text, and the rest of it.
fn date(text: &str) -> Option<(Vec<u64>, &str)> {
    let (digits, mut rest) = leading_digits(text);
    let numbers = match digits.len() {
        8 | 12 | 14 => {
            let time = format!("{:0<6}", &digits[8..]);
            let mut numbers = vec![number(&digits[..4])?, number(&digits[4..6])?];
            numbers.push(number(&digits[6..8]).filter(|day| (1..=31).contains(day))?);
            numbers.extend(number(&time).filter(|_| digits.len() > 8));
            numbers
        }
        4 => {
            let mut numbers = vec![number(digits)?];
            let separator = rest.chars().next().filter(|c| matches!(c, '-' | '.'))?;
            while numbers.len() < 3
                && let Some((part, after)) = rest.strip_prefix(separator).map(leading_digits)
                && (1..=2).contains(&part.len())
            {
                numbers.push(number(part)?);
                rest = after;
            }
            numbers
        }
        _ => return None,
    };
    // `2026-45` may count weeks, but `20264501` is no date.
    let last_month = if digits.len() == 4 { 99 } else { 12 };
    let is_date = matches!(numbers[..], [1970..=2199, month, ..] if month <= last_month);
    is_date.then_some((numbers, rest))
}

/// Splits digits from the rest, so that `rc10` comes after `rc9`. A commit id stays in one piece.
fn tokens(mut text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let (word, rest) = first_word(text);
        if word.is_empty() {
            tokens.push(if first == '.' { Token::Dot } else { Token::Text(first.to_string()) });
            text = &text[first.len_utf8()..];
            continue;
        }
        if is_commit_id(word) {
            tokens.push(Token::CommitId(word.to_owned()));
        } else {
            let runs = word.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            tokens.extend(runs.map(String::from_utf8_lossy).map(|run| {
                number(&run).map_or_else(|| Token::Text(run.into_owned()), Token::Number)
            }));
        }
        text = rest;
    }
    tokens
}

/// At least seven hex digits, as git abbreviates them. With no letter among them, it is a number.
fn is_commit_id(word: &str) -> bool {
    let marked = ["git", "sha", "g"].iter().find_map(|prefix| word.strip_prefix(prefix));
    let id = marked.unwrap_or(word);
    id.len() >= 7 && is_hex(id) && (number(id).is_none() || word == format!("g{id}"))
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()))
}
