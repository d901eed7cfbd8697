//! The packed file: small zstd frames, each of which can be fetched and decoded alone.

use std::io;

use osupgrade_catalog::Checksum;

use super::error::PackError;
use super::input::{ImageFile, Input};
use super::output::Spool;
use super::parallel::in_parallel;
use super::progress::Report;
use crate::format::{BLOCK, Frame, GROUP, MAX_FRAME_BLOCKS, SECTION, fingerprint};
use crate::hash::Hasher;
use crate::slot::is_zeros;

/// Larger frames compress better, and bring more that a node has already. From 16 KiB to 32 KiB
/// the file shrinks by 4% and a small delta grows by 19%; at 64 KiB, by 7% and 44%.
const FRAME: usize = GROUP;
/// Higher levels gain under 1% on frames this small.
const LEVEL: i32 = 6;

const _: () = assert!(Input::STRIDE <= MAX_FRAME_BLOCKS as usize * BLOCK);
const _: () = assert!(SECTION.is_multiple_of(Input::STRIDE as u64));

pub(super) struct Framed {
    pub size: u64,
    pub digest: Checksum,
    pub sections: Vec<Checksum>,
    /// Of each block, and of each group of blocks.
    pub fingerprints: Vec<u64>,
    pub groups: Vec<u64>,
    pub frames: Vec<Frame>,
}

pub(super) fn write(
    image: &ImageFile,
    out: &mut Spool,
    report: Report<'_>,
) -> Result<Framed, PackError> {
    let (mut input, mut hasher) = (Input::open(image)?, Hasher::new());
    let (mut fingerprints, mut groups, mut frames) = (Vec::new(), Vec::new(), Vec::new());
    let mut sections = Vec::new();
    let next = || {
        let offset = input.length;
        let stride = input.next()?;
        if let Some(stride) = &stride {
            hasher.update(stride);
            let section = (offset / SECTION) as usize;
            sections.resize_with(section + 1, Hasher::new);
            sections[section].update(stride);
            fingerprints.extend(stride.chunks(BLOCK).map(fingerprint));
            groups.extend(stride.chunks(GROUP).map(fingerprint));
        }
        input.report(report);
        Ok(stride)
    };
    in_parallel(next, compress, |packed| {
        packed.into_iter().try_for_each(|(blocks, bytes)| {
            frames.push(Frame { blocks, length: bytes.len() as u32 });
            out.write(&bytes)
        })
    })?;
    let sections = sections.into_iter().map(Hasher::finish).collect();
    Ok(Framed {
        size: input.length,
        digest: hasher.finish(),
        sections,
        fingerprints,
        groups,
        frames,
    })
}

/// The frames of a stride, each with its number of blocks. Zeros in a row share one.
fn compress(stride: Vec<u8>) -> io::Result<Vec<(u32, Vec<u8>)>> {
    let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
    let (mut rest, mut packed) = (&stride[..], Vec::new());
    while !rest.is_empty() {
        let zeros = rest.chunks(FRAME).take_while(|part| is_zeros(part)).count();
        let frame;
        (frame, rest) = rest.split_at(rest.len().min(zeros.max(1) * FRAME));
        packed.push((frame.len().div_ceil(BLOCK) as u32, compressor.compress(frame)?));
    }
    Ok(packed)
}
