use std::io::{Seek, Write};
use std::process::Command;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use proptest::prelude::*;

use super::*;
use crate::format::fuzz::fuzz_deflate;
use crate::format::tests::{config, damage, overwrite};

/// Words at random, some of them much more common than others.
fn prose(seed: u64, length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let words = std::iter::repeat_with(|| {
        let rarity = random.u32(1..12);
        format!("{:x} ", random.u32(..1 << rarity).wrapping_mul(2_654_435_761) >> rarity)
    });
    words.flat_map(String::into_bytes).take(length).collect()
}

/// What the machine's own gzip makes, without its header and trailer.
fn by_gzip(text: &[u8], level: u8) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text).and_then(|()| file.rewind()).unwrap();
    let member =
        Command::new("gzip").arg(format!("-n{level}")).stdin(file).output().unwrap().stdout;
    member[10..member.len() - 8].to_vec()
}

/// Each part ends its block, and is followed by an empty stored one.
fn by_library(parts: &[Vec<u8>], level: u32) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(level));
    parts
        .iter()
        .try_for_each(|part| encoder.write_all(part).and_then(|()| encoder.flush()))
        .unwrap();
    encoder.finish().unwrap()
}

#[test]
fn what_gzip_made_has_a_recipe_of_little_more_than_its_headers() {
    let text = prose(1, 400_000);
    for level in 4..=9 {
        let stream = by_gzip(&text, level);
        let recipe = undo(&stream, &text).unwrap();
        assert!(recipe.len() * 100 < stream.len(), "{level}: {} bytes", recipe.len());
        assert!(redo(&text, &recipe).unwrap() == stream);
    }
}

#[test]
fn a_stream_that_is_not_predicted_or_has_odd_padding_is_left_alone() {
    let text = prose(1, 50_000);
    assert_eq!(undo(&by_gzip(&text, 1), &text), None);

    // An empty stored block in front, whose header is padded with five bits.
    for (padding, has_recipe) in [(0, true), (0xf8, false)] {
        let stream = [&[padding, 0, 0, 0xff, 0xff], &by_gzip(&text, 9)[..]].concat();
        assert_eq!(inflate(&stream, &mut vec![0; text.len()]), Some((stream.len(), text.len())));
        assert_eq!(undo(&stream, &text).is_some(), has_recipe);
    }
}

fn part() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        (any::<u64>(), 0..5000_usize).prop_map(|(seed, length)| prose(seed, length)),
        (any::<u8>(), 0..1000_usize).prop_map(|(byte, length)| vec![byte; length]),
        prop::collection::vec(any::<u8>(), 0..300),
    ]
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn any_stream_is_made_again_bit_for_bit(
        parts in prop::collection::vec(part(), 0..4),
        level in 0..=9_u32,
    ) {
        let (text, stream) = (parts.concat(), by_library(&parts, level));
        prop_assert_eq!(redo(&text, &any_recipe(&stream, &text).unwrap())?, stream);
    }

    #[test]
    fn a_damaged_stream_recipe_or_text_does_no_harm(seed: u64, damage in damage()) {
        let text = prose(seed, 2000);
        let stream = by_library(std::slice::from_ref(&text), 6);
        let recipe = any_recipe(&stream, &text).unwrap();
        let damaged = |bytes: &[u8]| {
            let mut bytes = bytes.to_vec();
            overwrite(&mut bytes, &damage);
            bytes
        };
        fuzz_deflate(&damaged(&stream));
        for made in [redo(&text, &damaged(&recipe)), redo(&damaged(&text), &recipe)] {
            prop_assert!(made.unwrap_or_default().len() <= 2 * text.len() + recipe.len());
        }
    }
}
