//! A patch's entry in the index, and the table of its segments.

use std::io::{self, Read};
use std::ops::Range;

use osupgrade_catalog::Checksum;

use super::extent::Extent;
use super::fields::{Fields, put_list, require};
use super::segment::MAX_PACKED;

const MAX_SAMPLES: usize = 256;
/// Eight times what the largest image needs if all of it has changed.
const MAX_SEGMENTS: usize = 1 << 16;
const MAX_TABLE: u32 = 4 + 44 * MAX_SEGMENTS as u32;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Patch {
    /// The segments follow it.
    pub table: Extent,
    /// Some of the old blocks that it needs, by which a node tells whether it has the old image.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    pub block: u32,
    pub fingerprint: u64,
}

/// A segment as the table stores it.
pub(crate) struct TableRow {
    /// It gives the image up to this byte, from where the segment before it ends.
    pub end: u64,
    pub length: u32,
    pub checksum: Checksum,
}

/// Which bytes of the image a segment gives, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SegmentEntry {
    pub gives: Range<u64>,
    pub extent: Extent,
}

impl Patch {
    pub(super) fn read(fields: &mut Fields<impl Read>) -> io::Result<Self> {
        let table = Extent::read(fields, "a table's length", MAX_TABLE)?;
        Ok(Self { table, samples: Sample::read_all(fields)? })
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        self.table.put(out);
        put_list(out, &self.samples, |out, sample| {
            out.extend(sample.block.to_le_bytes());
            out.extend(sample.fingerprint.to_le_bytes());
        });
    }

    /// Reads this patch's table, for an image of `size` bytes.
    pub(crate) fn segments(&self, table: &[u8], size: u64) -> io::Result<Vec<SegmentEntry>> {
        let (mut start, mut extent) = (0, self.table);
        Fields(table).list("segments", MAX_SEGMENTS, |fields| {
            let end = fields.u64()?;
            require(start < end && end <= size, || format!("a segment's end is {end}"))?;
            let length = fields.amount("a segment's length", MAX_PACKED as u32)?;
            extent = extent.followed_by(length, fields.array()?.into());
            Ok(SegmentEntry { gives: std::mem::replace(&mut start, end)..end, extent })
        })
    }

    pub(crate) fn table_of(rows: &[TableRow]) -> io::Result<Vec<u8>> {
        require(rows.len() <= MAX_SEGMENTS, || "a patch is too large; leave its --from out")?;
        let mut table = Vec::new();
        put_list(&mut table, rows, |out, row| {
            out.extend(row.end.to_le_bytes());
            out.extend(row.length.to_le_bytes());
            out.extend(row.checksum.as_bytes());
        });
        Ok(table)
    }
}

impl Sample {
    pub(super) fn read_all(fields: &mut Fields<impl Read>) -> io::Result<Vec<Self>> {
        fields.list("samples", MAX_SAMPLES, |fields| {
            Ok(Self { block: fields.u32()?, fingerprint: fields.u64()? })
        })
    }
}
