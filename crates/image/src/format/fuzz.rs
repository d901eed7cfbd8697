//! What must hold of any bytes that are read as an index or a patch. `fuzz/` calls this.

use super::block::{BLOCK, GROUP_BLOCKS};
use super::fields::{Fields, put_counted, put_varint};
use super::index::{FORMAT, HEADER, Header, Index};
use super::{Excerpt, Extent, MAX_NEW, MAX_OLD, Patch, Piece, Segment, deflate, patch_file};

/// An index that parses covers its image exactly, and reads back the same once written again. A
/// fuzzer cannot write zstd, so what follows the header is also tried as the decompressed body.
pub fn fuzz_index(bytes: &[u8]) {
    let Some((header, body)) = bytes.split_at_checked(HEADER) else { return };
    for index in [read(bytes), read(&[header, &compress(body)].concat())].into_iter().flatten() {
        let blocks = index.header.blocks();
        assert_eq!(index.frames.iter().map(|frame| frame.blocks).sum::<u32>(), blocks);
        assert!(index.file_length() > index.frames_start());
        assert!(index.patch_files.iter().all(|patch| !patch.name.contains('/')));
        if index.header.format == FORMAT {
            assert_eq!(index.groups.len(), blocks.div_ceil(GROUP_BLOCKS) as usize);
            assert_eq!(read(&index.to_bytes().expect("an index can be written")), Some(index));
        }
    }
}

fn read(mut bytes: &[u8]) -> Option<Index> {
    Index::read(Header::read(&mut bytes).ok()?, bytes).ok()
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, -1).expect("zstd compresses anything")
}

/// The bytes are tried as a patch's table, as a segment of either format, and as a segment's five
/// streams before their compression, each after its length.
pub fn fuzz_patch(bytes: &[u8]) {
    check_table(bytes);
    check_segment(bytes);
    check_segment_of_format_1(bytes);
    let (mut streams, mut segment) = (Fields(bytes), Vec::new());
    for stream in std::iter::from_fn(|| streams.counted().ok()).take(5) {
        put_varint(&mut segment, stream.len() as u64);
        put_counted(&mut segment, &compress(stream));
    }
    check_segment(&segment);
}

/// Segments follow each other within the image.
fn check_table(bytes: &[u8]) {
    let table = Extent { offset: 8, length: bytes.len() as u32, checksum: [0; 32].into() };
    let (patch, size) = (Patch { table, samples: Vec::new() }, 1 << 30);
    let Ok(segments) = patch.segments(bytes, size) else { return };
    assert!(segments.iter().all(|segment| !segment.gives.is_empty() && segment.gives.end <= size));
    assert!(segments.is_sorted_by(|a, b| a.gives.end == b.gives.start));
}

/// A segment asks for no more than an agent has room for, and makes just the bytes that it names.
fn check_segment(bytes: &[u8]) {
    let Ok(segment) = Segment::parse(bytes) else { return };
    assert!(segment.excerpts.iter().map(Excerpt::expanded).sum::<usize>() <= MAX_OLD);
    let is_made = |piece: &&Piece| matches!(piece, Piece::Changed { .. } | Piece::Deflated { .. });
    let length: u64 = segment.pieces.iter().filter(is_made).map(Piece::length).sum();
    assert!(length <= MAX_NEW as u64);
    if let Ok(changes) = segment.changes(|offset, bytes| bytes.fill(offset as u8)) {
        assert_eq!(changes.len() as u64, length);
    }
}

fn check_segment_of_format_1(bytes: &[u8]) {
    let Ok(segment) = patch_file::Segment::parse(bytes) else { return };
    let [old, new]: [usize; 2] =
        [&segment.old, &segment.new].map(|runs| runs.iter().map(|run| run.len()).sum());
    assert!(old <= patch_file::MAX_PREFIX_BLOCKS && new <= patch_file::MAX_SEGMENT_BLOCKS);
    let mut content = Vec::new();
    if segment.decode(&vec![0; old * BLOCK], &mut content).is_ok() {
        assert_eq!(content.len(), new * BLOCK);
    }
}

/// Whatever the library inflates, we take apart into a recipe that makes a stream of the same text
/// and length. The bytes are also tried as a recipe, for themselves as its text.
pub fn fuzz_deflate(bytes: &[u8]) {
    let _ = deflate::redo(bytes, bytes);
    let (mut text, mut again) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let Some((stream, length)) = deflate::inflate(bytes, &mut text) else { return };
    let (stream, text) = (&bytes[..stream], &text[..length]);
    let recipe = deflate::any_recipe(stream, text).expect("a stream that inflates has a recipe");
    // The longest match can be spelled in two ways, and the code may have only the other one.
    if let Ok(made) = deflate::redo(text, &recipe) {
        assert_eq!(deflate::inflate(&made, &mut again), Some((made.len(), length)));
        assert!(again.starts_with(text));
    }
}
