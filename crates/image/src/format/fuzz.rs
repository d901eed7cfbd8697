//! What must hold of any bytes that are read as an index or a patch. `fuzz/` calls this.

use super::block::BLOCK;
use super::index::{HEADER, Header, Index};
use super::segment::{MAX_PREFIX_BLOCKS, MAX_SEGMENT_BLOCKS, Segment};

/// An index that parses covers its image exactly, and reads back the same once written again. A
/// fuzzer cannot write zstd, so what follows the header is also tried as the decompressed body.
pub fn fuzz_index(bytes: &[u8]) {
    let Some((header, body)) = bytes.split_at_checked(HEADER) else { return };
    let body = zstd::bulk::compress(body, -1).expect("zstd compresses anything");
    for index in [read(bytes), read(&[header, &body].concat())].into_iter().flatten() {
        let blocks = index.header.blocks();
        assert_eq!(index.fingerprints.len(), blocks as usize);
        assert_eq!(index.frames.iter().map(|frame| frame.blocks).sum::<u32>(), blocks);
        assert!(index.patches.iter().all(|patch| !patch.name.contains('/')));
        assert_eq!(read(&index.to_bytes().expect("an index can be written")), Some(index));
    }
}

fn read(mut bytes: &[u8]) -> Option<Index> {
    Index::read(Header::read(&mut bytes).ok()?, bytes).ok()
}

/// A segment of a patch names no more blocks than an agent has room for, and decodes to those.
pub fn fuzz_patch(bytes: &[u8]) {
    let Ok(segment) = Segment::parse(bytes) else { return };
    let [old, new]: [usize; 2] =
        [&segment.old, &segment.new].map(|runs| runs.iter().map(|run| run.len()).sum());
    assert!(old <= MAX_PREFIX_BLOCKS && new <= MAX_SEGMENT_BLOCKS);
    let mut content = Vec::new();
    if segment.decode(&vec![0; old * BLOCK], &mut content).is_ok() {
        assert_eq!(content.len(), new * BLOCK);
    }
}
