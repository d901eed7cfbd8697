//! Damage where no checksum would catch it: the publisher's own, or what is read before the end.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Error;

/// Every list at its limit, and the decoder's buffer.
fn memory_limit(header: &Header) -> u64 {
    24 * u64::from(header.blocks()) + (1 << 20)
}

fn index() -> Index {
    let checksum = [7; 32].into();
    let patch = Patch {
        name: "v2-0123.patch".into(),
        checksum,
        samples: vec![Sample { block: 3, fingerprint: 4 }],
        segments: vec![SegmentEntry { end: 9, length: 100, replaces: 550, checksum }],
    };
    Index {
        header: Header { size: 9 * BLOCK as u64 + 1, digest: [1; 32].into(), checksum },
        fingerprints: (0..10).collect(),
        frames: vec![Frame { blocks: 8, length: 500 }, Frame { blocks: 2, length: 50 }],
        patches: vec![patch],
    }
}

fn read(mut bytes: &[u8]) -> Result<Index, Error> {
    let header = Header::read(&mut bytes)?;
    let mut index = Err(Error::Cancelled);
    let memory = allocation_counter::measure(|| index = Index::read(header, bytes)).bytes_max;
    assert!(memory <= memory_limit(&header), "{memory} bytes for {header:?}");
    index
}

fn with_body(change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = index().to_bytes().unwrap();
    let mut body = zstd::decode_all(&bytes.split_off(HEADER)[..]).unwrap();
    change(&mut body);
    [bytes, zstd::bulk::compress(&body, 1).unwrap()].concat()
}

#[test]
fn an_index_reads_back_whatever_a_later_release_has_added_at_its_end() {
    assert_eq!(read(&with_body(|body| body.extend(b"more"))).unwrap(), index());
}

#[test]
fn an_index_that_contradicts_itself_is_refused_by_name() {
    type Change = fn(&mut Index);
    let cases: [(Change, &str); 8] = [
        (|index| index.header.size = MAX_IMAGE + 1, "its image has 34359738369 bytes"),
        (|index| index.fingerprints.truncate(9), "some blocks have no fingerprint"),
        (|index| index.fingerprints.resize(1 << 22, 0), "4194304 fingerprints, over the limit"),
        (|index| index.frames[0].blocks = 9, "frames have 11 of 10 blocks"),
        (|index| index.frames[1].length = 1 << 30, "a frame's length is 1073741824"),
        (|index| index.patches[0].name = "../secret".into(), "not that of a file beside it"),
        (|index| index.patches[0].segments[0].end = 11, "a segment's end is 11"),
        (|index| index.patches[0].segments[0].length = u32::MAX, "a segment's length"),
    ];
    for (change, words) in cases {
        let mut index = index();
        change(&mut index);
        let error = read(&index.to_bytes().unwrap()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_frame_that_asks_for_a_large_window_is_refused() {
    let mut bytes = index().to_bytes().unwrap()[..HEADER].to_vec();
    bytes.extend([0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3, 1, 0, 0]);
    assert!(read(&bytes).unwrap_err().to_string().contains("too much memory"));
}

#[test]
fn a_segment_that_decodes_to_more_than_it_names_is_refused() {
    let bytes = Segment::encode(&[], &[], &[0], &vec![0; 8 << 20]).unwrap();
    let mut content = Vec::new();
    assert!(Segment::parse(&bytes).unwrap().decode(&[], &mut content).is_err());
    assert_eq!(content.len(), BLOCK);
}

fn overwrite(bytes: &mut [u8], damage: &[(prop::sample::Index, u32)]) {
    for (place, number) in damage {
        let at = place.index(bytes.len());
        bytes[at..].iter_mut().zip(number.to_le_bytes()).for_each(|(byte, new)| *byte = new);
    }
}

fn damage() -> impl Strategy<Value = Vec<(prop::sample::Index, u32)>> {
    let number = prop_oneof![0..3000_u32, any::<u32>(), Just(u32::MAX)];
    prop::collection::vec((any::<prop::sample::Index>(), number), 1..4)
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_damaged_index_is_refused_or_sound_in_bounded_memory(damage in damage(), inside: bool) {
        let mut bytes = with_body(|body| overwrite(body, if inside { &damage } else { &[] }));
        overwrite(&mut bytes, if inside { &[] } else { &damage });
        if let Ok(Index { header, fingerprints, frames, .. }) = read(&bytes) {
            prop_assert_eq!(fingerprints.len(), header.blocks() as usize);
            prop_assert_eq!(frames.iter().map(|frame| frame.blocks).sum::<u32>(), header.blocks());
        }
    }

    #[test]
    fn a_damaged_segment_is_refused_or_sound_in_bounded_memory(damage in damage()) {
        let prefix = b"old".repeat(BLOCK);
        let mut bytes = Segment::encode(&[1, 2, 7], &prefix, &[4, 6], &prefix[1..][..2 * BLOCK])?;
        overwrite(&mut bytes, &damage);
        let memory = allocation_counter::measure(|| {
            let Ok(segment) = Segment::parse(&bytes) else { return };
            assert!(segment.old.iter().cloned().flatten().count() <= MAX_PREFIX_BLOCKS);
            let mut content = Vec::new();
            if segment.decode(&prefix, &mut content).is_ok() {
                assert_eq!(content.len(), segment.new.into_iter().flatten().count() * BLOCK);
            }
        });
        prop_assert!(memory.bytes_max as usize <= MAX_SEGMENT_BLOCKS * BLOCK + (64 << 10));
    }
}
