//! Finds the stretches of old bytes that new ones resemble, by the method of bsdiff: exact matches
//! from a suffix array, each grown for as long as more bytes agree than differ.

use crate::format::Match;

/// A match takes over from the one before it only if so many more of its bytes agree, since to say
/// where it is costs a few.
const MIN_GAIN: usize = 9;
/// A search compares no further, so that it stays quick in long runs of one byte.
const MAX_SEARCH: usize = 1024;

struct Suffixes<'a> {
    old: &'a [u8],
    sorted: Vec<i32>,
    /// Where in `sorted` the suffixes start that begin with each pair of bytes.
    buckets: Vec<u32>,
}

/// The matches ascend in `new`, and do not overlap there. None is empty.
pub(super) fn find(old: &[u8], new: &[u8]) -> Vec<Match> {
    if old.len() < MIN_GAIN {
        return Vec::new();
    }
    let seeds = seeds(&Suffixes::new(old), new);
    let mut matches: Vec<Match> = Vec::with_capacity(seeds.len());
    for (number, seed) in seeds.iter().enumerate() {
        let last = number.checked_sub(1).map(|last| seeds[last]);
        let before = seed.new - last.map_or(0, |last| last.new);
        let until = seeds.get(number + 1).map_or(new.len(), |next| next.new);
        let mut back =
            reach(old[..seed.old].iter().rev(), new[..seed.new].iter().rev().take(before));
        if let Some(last) = matches.last_mut()
            && let Some(overlap @ 1..) = (last.new + last.length).checked_sub(seed.new - back)
        {
            let ours = &old[seed.old - back..];
            let theirs = &old[last.old + last.length - overlap..];
            let kept = best_cut(&new[seed.new - back..][..overlap], theirs, ours);
            (last.length, back) = (last.length - overlap + kept, back - kept);
        }
        let length = back + reach(old[seed.old..].iter(), new[seed.new..until].iter());
        matches.push(Match { new: seed.new - back, old: seed.old - back, length });
    }
    matches.retain(|found| found.length > 0);
    matches
}

/// Exact matches, each better than going on with the one before it.
fn seeds(suffixes: &Suffixes<'_>, new: &[u8]) -> Vec<Match> {
    let (mut seeds, mut at) = (Vec::<Match>::new(), 0);
    while at + MIN_GAIN <= new.len() {
        let onward = seeds.last().and_then(|last| suffixes.old.get(last.old + (at - last.new)..));
        let (onward, rest) = (onward.unwrap_or_default(), &new[at..]);
        if let agreeing @ 1.. = common(onward, rest) {
            at += agreeing;
            continue;
        }
        let (old, length) = suffixes.longest(&rest[..rest.len().min(MAX_SEARCH)]);
        let agreeing = onward.iter().zip(&rest[..length]).filter(|(a, b)| a == b).count();
        if length >= agreeing + MIN_GAIN {
            seeds.push(Match { new: at, old, length });
            at += length;
        } else {
            at += 1;
        }
    }
    seeds
}

/// The length at which the bytes that agree lead those that differ by the most.
fn reach<'a>(old: impl Iterator<Item = &'a u8>, new: impl Iterator<Item = &'a u8>) -> usize {
    peak(old.zip(new).map(|(old, new)| if old == new { 1 } else { -1 }))
}

/// Two matches both cover `new`. How much of it the first should keep.
fn best_cut(new: &[u8], first: &[u8], second: &[u8]) -> usize {
    let both = first.iter().zip(second);
    peak(new.iter().zip(both).map(|(new, (a, b))| i32::from(new == a) - i32::from(new == b)))
}

/// How many of the steps have the greatest sum.
fn peak(steps: impl Iterator<Item = i32>) -> usize {
    let (mut sum, mut best) = (0, (0, 0));
    for (step, count) in steps.zip(1..) {
        sum += step;
        if sum > best.0 {
            best = (sum, count);
        }
    }
    best.1
}

fn common(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl<'a> Suffixes<'a> {
    fn new(old: &'a [u8]) -> Self {
        let mut sorted = vec![0; old.len()];
        divsufsort::sort_in_place(old, &mut sorted);
        let mut buckets = vec![0; (1 << 16) + 1];
        (0..old.len()).for_each(|start| buckets[bucket(&old[start..]) + 1] += 1);
        (1..buckets.len()).for_each(|pair| buckets[pair] += buckets[pair - 1]);
        Self { old, sorted, buckets }
    }

    /// Where the old bytes have the longest start of `wanted`, and how long that is.
    fn longest(&self, wanted: &[u8]) -> (usize, usize) {
        let [start, end] = [0, 1].map(|next| self.buckets[bucket(wanted) + next] as usize);
        let sorted = &self.sorted[start..end];
        let place = sorted.partition_point(|suffix| self.old[*suffix as usize..] < *wanted);
        let neighbours = sorted[place.saturating_sub(1)..].iter().take(2).map(|s| *s as usize);
        let found = neighbours.map(|suffix| (suffix, common(&self.old[suffix..], wanted)));
        found.max_by_key(|(_, length)| *length).unwrap_or_default()
    }
}

fn bucket(bytes: &[u8]) -> usize {
    usize::from(bytes[0]) << 8 | usize::from(bytes.get(1).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::Diff;
    use crate::format::tests::config;

    #[test]
    fn a_match_goes_on_through_changed_addresses_and_ends_at_an_insertion() {
        let mut old = vec![0; 2000];
        fastrand::Rng::with_seed(1).fill(&mut old);
        let mut new = old.clone();
        (40..2000).step_by(50).for_each(|address| new[address] ^= 0x10);
        new.splice(1000..1000, *b"inserted");
        let halves = [(0, 0), (1008, 1000)].map(|(new, old)| Match { new, old, length: 1000 });
        assert_eq!(find(&old, &new), halves);
    }

    proptest! {
        #![proptest_config(config(300))]

        /// With so few letters, matches abound and overlap.
        #[test]
        fn a_diff_gives_the_new_bytes(
            old in prop::collection::vec(prop_oneof![Just(0), Just(255), 0..3_u8], 0..600),
            parts in prop::collection::vec((0..600_usize, 0..200_usize, any::<u8>()), 0..8),
        ) {
            let part = |(start, length, byte)| old.iter().copied().skip(start).take(length).chain([byte]);
            let new = Vec::from_iter(parts.into_iter().flat_map(part));
            let diff = Diff::new(&old, &new, &find(&old, &new));
            prop_assert_eq!(diff.apply(&old, new.len())?, new);
        }
    }
}
