//! Damage where no checksum would catch it: the publisher's own, or what is read before the end.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::fields::{Fields, put_counted};
use super::fuzz::{fuzz_index, fuzz_patch};
use super::*;
use crate::Error;

const INDEX_1: &[u8] = include_bytes!("../../tests/staging/delta/format-1/v2-14a0c84a67b4.index");
const PATCH_1: &[u8] = include_bytes!("../../tests/staging/delta/format-1/v2-e1196033b35d.patch");

/// Every list at its limit, and the decoder's buffer.
fn memory_limit(header: &Header) -> u64 {
    24 * u64::from(header.blocks()) + (1 << 20)
}

fn index() -> Index {
    let checksum = [7; 32].into();
    let table = Extent { offset: 8, length: 48, checksum };
    Index {
        header: Header { format: FORMAT, size: 9 * BLOCK as u64 + 1, digest: checksum, checksum },
        sections: vec![checksum],
        groups: vec![1, 2],
        frames: vec![Frame { blocks: 8, length: 500 }, Frame { blocks: 2, length: 50 }],
        list: List::InImage(Extent { offset: 300, length: 90, checksum }),
        patches: vec![Patch { table, samples: vec![Sample { block: 3, fingerprint: 4 }] }],
        patch_files: Vec::new(),
    }
}

fn read(mut bytes: &[u8]) -> Result<Index, Error> {
    let header = Header::read(&mut bytes)?;
    let mut index = Err(Error::Cancelled);
    let memory = allocation_counter::measure(|| index = Index::read(header, bytes)).bytes_max;
    assert!(memory <= memory_limit(&header), "{memory} bytes for {header:?}");
    index
}

fn with_body(index: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut body = zstd::decode_all(&index[HEADER..]).unwrap();
    change(&mut body);
    [&index[..HEADER], &zstd::bulk::compress(&body, 1).unwrap()].concat()
}

/// A piece of each kind.
fn segment() -> Segment {
    let (old, mut new) = ([5; 300], [5; 400]);
    (new[10], new[100]) = (1, 2);
    // One last block with the fixed codes, of 100 bytes and no misses.
    let recipe = vec![9, 0b011, 100, 0];
    Segment {
        excerpts: vec![Excerpt { offset: 5, length: 300, text: None }],
        pieces: vec![
            Piece::Zeros { length: 1 << 20 },
            Piece::Copied { length: 4096, block: 7 },
            Piece::Changed { length: 300 },
            Piece::Deflated { length: 6, text: 100, recipe },
        ],
        diff: Diff::new(&old, &new, &[Match { new: 20, old: 3, length: 200 }]),
    }
}

#[test]
fn an_index_reads_back_whatever_a_later_release_has_added_at_its_end() {
    let bytes = with_body(&index().to_bytes().unwrap(), |body| body.extend(b"more"));
    assert_eq!(read(&bytes).unwrap(), index());
}

#[test]
fn an_index_that_contradicts_itself_is_refused_by_name() {
    type Change = fn(&mut Index);
    let cases: [(Change, &str); 9] = [
        (|index| index.header.size = MAX_IMAGE + 1, "its image has 34359738369 bytes"),
        (|index| index.sections.clear(), "some sections have no checksum"),
        (|index| index.groups.truncate(1), "some blocks have no fingerprint"),
        (|index| index.groups.resize(1 << 22, 0), "4194304 fingerprints, over the limit"),
        (|index| index.frames[1].blocks = 3, "frames have 11 of 10 blocks"),
        (|index| index.frames[0].blocks = 7, "a frame starts inside a group"),
        (|index| index.frames[1].length = 1 << 30, "a frame's length is 1073741824"),
        (|index| index.patches[0].table.offset = u64::MAX, "an offset is"),
        (|index| index.patches[0].table.length = u32::MAX, "a table's length"),
    ];
    for (change, words) in cases {
        let mut index = index();
        change(&mut index);
        let error = read(&index.to_bytes().unwrap()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_patch_of_format_1_must_lie_beside_its_index() {
    let bytes = with_body(INDEX_1, |body| {
        let name = body.windows(3).position(|bytes| bytes == b"v2-").unwrap();
        body[name..name + 3].copy_from_slice(b"../");
    });
    assert!(read(&bytes).unwrap_err().to_string().contains("not that of a file beside it"));
}

#[test]
fn a_frame_that_asks_for_a_large_window_is_refused() {
    let mut bytes = index().to_bytes().unwrap()[..HEADER].to_vec();
    bytes.extend([0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3, 1, 0, 0]);
    assert!(read(&bytes).unwrap_err().to_string().contains("too much memory"));
}

#[test]
fn a_segment_reads_back_and_makes_its_changes() {
    assert_eq!(Segment::parse(&segment().to_bytes().unwrap()).unwrap(), segment());
    let changes = segment().changes(|_, bytes| bytes.fill(5)).unwrap();
    assert_eq!((changes[9], changes[10], changes[100], changes[101]), (5, 1, 2, 5));
    let mut text = [0; 100];
    assert_eq!((deflate::inflate(&changes[300..], &mut text), text), (Some((6, 100)), [5; 100]));
}

#[test]
fn a_segment_that_asks_for_more_than_an_agent_has_room_for_is_refused() {
    type Change = fn(&mut Segment);
    let cases: [(Change, &str); 5] = [
        (|segment| segment.excerpts[0].length = MAX_OLD + 1, "an excerpt's length"),
        (|segment| segment.excerpts[0].text = Some(299), "longer than its text"),
        (|segment| segment.excerpts[0].offset = MAX_IMAGE + 1, "outside of any image"),
        (|segment| segment.pieces.push(Piece::Changed { length: MAX_NEW }), "too many changes"),
        (|segment| segment.pieces.resize(1 << 15, Piece::Zeros { length: 1 }), "number of pieces"),
    ];
    for (change, words) in cases {
        let mut segment = segment();
        change(&mut segment);
        let error = Segment::parse(&segment.to_bytes().unwrap()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(super) fn overwrite(bytes: &mut [u8], damage: &[(prop::sample::Index, Vec<u8>)]) {
    for (place, new) in damage {
        let at = place.index(bytes.len());
        bytes[at..].iter_mut().zip(new).for_each(|(byte, new)| *byte = *new);
    }
}

pub(super) fn damage() -> impl Strategy<Value = Vec<(prop::sample::Index, Vec<u8>)>> {
    let number = prop_oneof![0..3000_u32, any::<u32>(), Just(u32::MAX)];
    let number = number.prop_map(|number| number.to_le_bytes().to_vec());
    let bytes = prop_oneof![number, any::<u8>().prop_map(|byte| vec![byte])];
    prop::collection::vec((any::<prop::sample::Index>(), bytes), 1..4)
}

/// The streams of [`segment`], as [`fuzz_patch`] takes them.
fn streams() -> Vec<u8> {
    let bytes = segment().to_bytes().unwrap();
    let (mut fields, mut streams) = (Fields(&bytes[..]), Vec::new());
    while fields.varint().is_ok() {
        put_counted(&mut streams, &zstd::decode_all(fields.counted().unwrap()).unwrap());
    }
    streams
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn a_damaged_index_is_refused_or_sound_in_bounded_memory(
        damage in damage(),
        inside: bool,
        is_of_format_1: bool,
    ) {
        let index = if is_of_format_1 { INDEX_1.to_vec() } else { index().to_bytes()? };
        let mut bytes = with_body(&index, |body| overwrite(body, if inside { &damage } else { &[] }));
        overwrite(&mut bytes, if inside { &[] } else { &damage });
        if read(&bytes).is_ok() {
            fuzz_index(&bytes);
        }
    }

    #[test]
    fn a_damaged_patch_is_refused_or_sound_in_bounded_memory(damage in damage(), kind in 0..4) {
        let row = |end| TableRow { end, length: 100, checksum: [7; 32].into() };
        let mut bytes = match kind {
            0 => PATCH_1.to_vec(),
            1 => Patch::table_of(&[row(1000), row(5000)])?,
            2 => segment().to_bytes()?,
            _ => streams(),
        };
        overwrite(&mut bytes, &damage);
        let memory = allocation_counter::measure(|| fuzz_patch(&bytes)).bytes_max;
        prop_assert!(memory as usize <= MAX_OLD + MAX_NEW + (1 << 20));
    }
}
