//! What a node offers its peers: an index that it trusts, and those blocks of its slots that match it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use osupgrade_catalog::Checksum;
use osupgrade_fetch::peers::Request;

use crate::Destination;
use crate::format::{GROUP, GROUP_BLOCKS, Header, Index, fingerprint, offset_of};
use crate::slot::{Access, Buffer, Slot};

/// The indexes that a node has read, by checksum. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct SharedIndexes(Arc<Mutex<HashMap<Checksum, Arc<SharedIndex>>>>);

#[derive(Debug)]
pub struct SharedIndex {
    header: Header,
    /// A fingerprint for each group of blocks.
    groups: Vec<u64>,
    /// As published. `None` for format 1, which is too large to keep, and so is not shared.
    bytes: Option<Bytes>,
}

impl SharedIndexes {
    pub fn get(&self, checksum: Checksum) -> Option<Arc<SharedIndex>> {
        self.lock().get(&checksum).cloned()
    }

    pub fn retain(&self, is_wanted: impl Fn(Checksum) -> bool) {
        self.lock().retain(|checksum, _| is_wanted(*checksum));
    }

    pub(crate) fn insert(&self, checksum: Checksum, index: &Index, bytes: Vec<u8>) {
        let bytes = index.has_groups().then(|| bytes.into_boxed_slice().into());
        let shared = SharedIndex { header: index.header, groups: index.groups.clone(), bytes };
        self.lock().insert(checksum, Arc::new(shared));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Checksum, Arc<SharedIndex>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SharedIndex {
    /// `slots` has the image's part in either slot. This blocks, and takes no lock: the bytes that
    /// are sent are the very ones that were checked, whoever writes the slot meanwhile.
    pub fn answer(&self, request: Request, slots: &Destination) -> Option<Bytes> {
        match (request, self.bytes.as_ref()?) {
            (Request::Index(_), bytes) => Some(bytes.clone()),
            (Request::Blocks { first, count, .. }, _) => {
                let blocks = first..first.checked_add(count)?;
                let is_valid = first % GROUP_BLOCKS == 0 && blocks.end <= self.header.blocks();
                is_valid.then(|| self.matching(blocks, slots).into())
            }
        }
    }

    /// Each group that neither slot has is zeros. If that is all of them, the answer is empty.
    fn matching(&self, blocks: Range<u32>, slots: &Destination) -> Vec<u8> {
        let length = self.header.length_of(blocks.clone());
        let prints = &self.groups[(blocks.start / GROUP_BLOCKS) as usize..];
        let (mut answer, mut found) = (vec![0; length], vec![false; length.div_ceil(GROUP)]);
        let mut buffer = Buffer::new(length);
        for path in [&slots.idle, &slots.running] {
            let read = |slot: Slot| slot.read(&mut buffer, offset_of(blocks.start), length);
            if !found.contains(&false) || Slot::open(path, Access::Peek).and_then(read).is_err() {
                continue;
            }
            for (number, group) in buffer.bytes().chunks(GROUP).enumerate() {
                if !found[number] && fingerprint(group) == prints[number] {
                    answer[number * GROUP..][..group.len()].copy_from_slice(group);
                    found[number] = true;
                }
            }
        }
        if found.contains(&true) { answer } else { Vec::new() }
    }
}
