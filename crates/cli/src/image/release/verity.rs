//! Just enough of dm-verity to tell the files of one build from those of another.

use std::io::{self, Read};
use std::iter::successors;

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::Checksum;
use serde_json::Value;

const SUPERBLOCK: usize = 512;
const DIGEST: usize = 32;
const CUT_SHORT: &str = "the hash tree is damaged or was cut short, so copy or build it again";

/// A hash partition as `veritysetup format` writes it: a block with the superblock, and then the
/// levels of the tree, from the top down.
pub(super) struct HashTree {
    pub(super) root_hash: Checksum,
    salt: Vec<u8>,
    data_block_size: u64,
    /// The digest of the first block of the data.
    first_digest: Vec<u8>,
}

impl HashTree {
    /// `None` for a tree of another kind than the usual one, which is format 1 with SHA-256.
    pub(super) fn read(mut input: impl Read) -> Result<Option<Self>> {
        let mut superblock = [0; SUPERBLOCK];
        input.read_exact(&mut superblock).context(CUT_SHORT)?;
        ensure!(superblock.starts_with(b"verity\0\0"), "it is not a dm-verity hash tree");
        let number = |offset: usize, width: usize| {
            let bytes = superblock[offset..][..width].iter().rev();
            bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        let (format, data_blocks) = (number(12, 4), number(72, 8));
        let sizes @ [data_block_size, block_size] = [number(64, 4), number(68, 4)];
        let is_sane = |size: &u64| size.is_power_of_two() && (512..=1 << 20).contains(size);
        ensure!(sizes.iter().all(is_sane), CUT_SHORT);
        let salt = superblock[88..].get(..number(80, 2) as usize).context(CUT_SHORT)?.to_vec();
        if format != 1 || !superblock[32..].starts_with(b"sha256\0") {
            return Ok(None);
        }

        let above =
            |&blocks: &u64| (blocks > 1).then(|| blocks.div_ceil(block_size / DIGEST as u64));
        let levels = Vec::from_iter(successors(Some(data_blocks), above).skip(1));
        let (Some(leaves), blocks) = (levels.first(), levels.iter().sum::<u64>()) else {
            return Ok(None);
        };
        io::copy(&mut input.by_ref().take(block_size - SUPERBLOCK as u64), &mut io::sink())?;
        let mut block = vec![0; block_size as usize];
        let (mut top, mut first_digest) = (Vec::new(), Vec::new());
        for index in 0..blocks {
            input.read_exact(&mut block).context(CUT_SHORT)?;
            if index == 0 {
                top = block.clone();
            }
            if index == blocks - leaves {
                first_digest = block[..DIGEST].to_vec();
            }
        }
        Ok(Some(Self { root_hash: digest(&salt, &top), salt, data_block_size, first_digest }))
    }

    /// Whether the tree has the first block of `data`. That block holds the file system's
    /// superblock, so it tells most builds apart, and the rest need not be read.
    pub(super) fn covers_start_of(&self, data: impl Read) -> bool {
        let mut block = Vec::new();
        data.take(self.data_block_size).read_to_end(&mut block).is_ok()
            && digest(&self.salt, &block).as_bytes()[..] == self.first_digest
    }
}

fn digest(salt: &[u8], block: &[u8]) -> Checksum {
    Checksum::of(&[salt, block].concat())
}

/// The root hash, in lower case, that a signature partition is for. It holds JSON and then zeros.
pub(super) fn signed_root_hash(head: &[u8]) -> Option<String> {
    let json: Value = serde_json::from_slice(head.split(|&byte| byte == 0).next()?).ok()?;
    Some(json["rootHash"].as_str()?.to_ascii_lowercase())
}
