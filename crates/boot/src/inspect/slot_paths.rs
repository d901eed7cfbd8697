//! Whether the configured paths will still lead to the slots after an upgrade.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Host, Place, Slot, SlotsConfig};

/// udev makes these links from what a file system says of itself, which an image overwrites.
const UNSTABLE: [&str; 2] = ["/dev/disk/by-label", "/dev/disk/by-uuid"];
/// It makes these from the partition table or the bus. The best to read comes first.
const STABLE: [&str; 3] = ["/dev/disk/by-partlabel", "/dev/disk/by-partuuid", "/dev/disk/by-path"];

pub(super) fn check(host: &Host, config: &SlotsConfig) -> Result<(), Error> {
    let parts =
        Slot::BOTH.into_iter().flat_map(|slot| config[slot].parts.iter().map(move |p| (slot, p)));
    for (slot, (part, place)) in parts {
        let Place::Device(path) = place else { continue };
        if UNSTABLE.iter().any(|directory| path.starts_with(directory)) {
            let better = stable_name(host, path)
                .map_or("its link in /dev/disk/by-partuuid".into(), |p| p.display().to_string());
            return Err(Error::SlotUnknown(format!(
                "slots.{slot}.{part} is {}, but a file system's label and UUID change with the image \
                 that is written there: use {better}",
                path.display()
            )));
        }
    }
    Ok(())
}

fn stable_name(host: &Host, path: &Path) -> Option<PathBuf> {
    let device = host.resolve(path).ok()?;
    let mut links = STABLE.iter().flat_map(|directory| {
        let entries = host.resolve(directory).and_then(fs::read_dir).into_iter().flatten();
        entries.flatten().map(move |entry| Path::new(directory).join(entry.file_name()))
    });
    links.find(|link| host.resolve(link).is_ok_and(|target| target == device))
}
