//! Where the bootloader keeps its variables, which must be outside both slots.

use std::fs;
use std::ops::Range;
use std::path::Path;

use crate::bootloader::Storage;
use crate::host::mounts;
use crate::slots::Identity;
use crate::{Bootloader, Error, Host, Slot, SlotDevices};

pub(super) fn check(
    host: &Host,
    slots: &SlotDevices,
    bootloader: &Bootloader,
) -> Result<(), Error> {
    for Storage { description, path, bytes } in bootloader.storage()? {
        let Some(variables) = identity_of(&path).map(|device| Extent::new(host, device, bytes))
        else {
            continue;
        };
        for slot in Slot::BOTH {
            if variables.overlaps(&Extent::new(host, slots.identity(slot), 0..slots.size(slot)?)) {
                return Err(Error::Bootloader(format!(
                    "{description} lies inside {}, so an image would overwrite it: correct \
                     slots.{slot}.root, or move the partition or the environment",
                    slots.describe(slot)
                )));
            }
        }
    }
    Ok(())
}

fn identity_of(path: &Path) -> Option<Identity> {
    Identity::of(&fs::metadata(path).ok()?)
}

/// A range of bytes on a whole disk, or in a plain file.
#[derive(Debug, PartialEq)]
struct Extent {
    medium: Identity,
    bytes: Range<u64>,
}

impl Extent {
    /// A range of a partition becomes the same bytes of its disk.
    fn new(host: &Host, medium: Identity, bytes: Range<u64>) -> Self {
        let partition = medium.device().and_then(|device| mounts::partition(host, device));
        match partition {
            Some((disk, start)) => Self {
                medium: Identity::Device(disk),
                bytes: start + bytes.start..start + bytes.end,
            },
            None => Self { medium, bytes },
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.medium == other.medium
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::makedev;

    use super::*;
    use crate::tests::Scratch;

    #[test]
    fn a_range_of_a_disk_overlaps_the_partition_that_it_reaches_into() {
        let scratch = Scratch::new();
        scratch.write("sys/devices/mmcblk0/dev", "4000:0\n");
        scratch.write("sys/devices/mmcblk0/mmcblk0p3/start", "8192\n");
        scratch.link("sys/dev/block/4000:3", "../../devices/mmcblk0/mmcblk0p3");
        let on = |minor, bytes| {
            Extent::new(&scratch.host, Identity::Device(makedev(4000, minor)), bytes)
        };
        let slot = on(3, 0..0x10_0000);

        for (start, overlaps) in
            [(0x3f_c000, false), (0x3f_e000, true), (0x4f_f000, true), (0x50_0000, false)]
        {
            assert_eq!(on(0, start..start + 0x4000).overlaps(&slot), overlaps, "{start:#x}");
        }
        assert!(!on(8, 0x40_0000..0x40_4000).overlaps(&slot), "another disk");
    }
}
