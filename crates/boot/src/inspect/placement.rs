//! Where the bootloader keeps its variables, and the files that it loads. They must be outside both slots.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use crate::bootloader::Storage;
use crate::host::mounts::{self, Mounts};
use crate::slots::{Identity, Partition};
use crate::{Bootloader, Error, Finding, Host, PerSlot, Slot, SlotDevices};

pub(super) fn check(host: &Host, slots: &SlotDevices, bootloader: &Bootloader) -> Option<Finding> {
    let mounts = Mounts::of(host);
    let checked = bootloader.storage().and_then(|places| {
        let files = Slot::BOTH.into_iter().flat_map(|slot| slots.files(slot).values());
        let file = |path: &PathBuf| Storage {
            description: path.display().to_string(),
            path: path.clone(),
            bytes: None,
        };
        for place in places.iter().chain(&Vec::from_iter(files.map(file))) {
            check_overlap(host, slots, place)?;
            check_file_system(host, &mounts, slots, place)?;
        }
        Ok(places)
    });
    let places = match checked {
        Ok(places) => places,
        Err(error) => return Some(error.into()),
    };
    let path = &places.first()?.path;
    let device = device_at(host, path).or_else(|| Some(mounts.holding(host, path)?.device));
    let slots = PerSlot { a: slots.system(Slot::A).device()?, b: slots.system(Slot::B).device()? };
    two_disks(host, &slots, device?)
}

/// Variables at an offset of a disk must not reach into a slot.
fn check_overlap(host: &Host, slots: &SlotDevices, place: &Storage) -> Result<(), Error> {
    let Some((medium, bytes)) = Identity::at(host, &place.path).zip(place.bytes.clone()) else {
        return Ok(());
    };
    let variables = Extent::new(host, medium, bytes);
    for partition in slots.all_partitions() {
        if variables.overlaps(&Extent::new(host, partition.identity, 0..partition.size(host)?)) {
            return Err(Error::Bootloader(format!(
                "{} lies inside {partition}, so an image would overwrite it: correct {}, or move \
                 the partition or the environment",
                place.description,
                partition.key()
            )));
        }
    }
    Ok(())
}

/// Variables in a file must not be on the file system of the running system.
fn check_file_system(
    host: &Host,
    mounts: &Mounts,
    slots: &SlotDevices,
    place: &Storage,
) -> Result<(), Error> {
    let mounted_at = |path: &Path| mounts.holding(host, path).map(|mount| mount.device);
    let Some(device) = mounted_at(&place.path).filter(|_| device_at(host, &place.path).is_none())
    else {
        return Ok(());
    };
    // A slot is mounted at `/`, or at `/usr` on a host whose root is kept across upgrades. Devices
    // are compared, and not paths, so that a bind mount or a symlink does not hide anything.
    let backing = mounts::with_backing(host, vec![device]);
    let is_slot =
        slots.all_partitions().filter_map(Partition::device).any(|d| backing.contains(&d));
    if mounted_at(Path::new("/usr")) == Some(device) || is_slot {
        return Err(Error::Bootloader(format!(
            "{} is inside a slot, so the other slot would not see it, and an upgrade would \
             overwrite it: move it, with the boot script, to a partition outside both slots, and \
             mount that partition in every image",
            place.description
        )));
    }
    Ok(())
}

fn two_disks(host: &Host, slots: &PerSlot<Dev>, variables: Dev) -> Option<Finding> {
    let [a, b, variables] = [slots.a, slots.b, variables].map(|dev| mounts::disk_name(host, dev));
    let (a, b, variables) = (a?, b?, variables?);
    (a != b).then(|| {
        Finding::warning(format!(
            "slot a is on {a} and slot b on {b}, and the bootloader's variables are on \
             {variables}: the firmware must start from that disk, the boot script must look on \
             both, and neither slot boots if that disk fails"
        ))
    })
}

fn device_at(host: &Host, path: &Path) -> Option<Dev> {
    Identity::at(host, path)?.device()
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

    #[test]
    fn with_slots_on_two_disks_the_disk_of_the_bootloader_is_named() {
        let scratch = Scratch::new();
        for (disk, major) in [("sda", 4000), ("sdb", 4001)] {
            scratch.write(&format!("sys/devices/{disk}/dev"), format!("{major}:0\n"));
            scratch.write(&format!("sys/devices/{disk}/uevent"), format!("DEVNAME={disk}\n"));
            scratch.link(&format!("sys/dev/block/{major}:0"), &format!("/sys/devices/{disk}"));
            for number in 1..=3 {
                let partition = format!("sys/devices/{disk}/{disk}{number}");
                scratch.write(&format!("{partition}/start"), "2048\n");
                scratch.link(&format!("sys/dev/block/{major}:{number}"), &format!("/{partition}"));
            }
        }
        let with_b =
            |b| two_disks(&scratch.host, &PerSlot { a: makedev(4000, 2), b }, makedev(4001, 1));

        assert_eq!(with_b(makedev(4000, 3)), None);
        let message = with_b(makedev(4001, 2)).unwrap().message;
        assert!(message.contains("a is on /dev/sda and slot b on /dev/sdb"), "{message}");
        assert!(message.contains("variables are on /dev/sdb"), "{message}");
    }
}
