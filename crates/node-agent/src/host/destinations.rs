//! Where each part of the two slots is on this host.

use std::{collections::BTreeMap, fs, path::Path};

use osupgrade_boot::{BootFile, Host, Slot};
use osupgrade_catalog::PartName;
use osupgrade_image::{Destination, Destinations, FileSpace};

use super::{error::ActionError, system::Disk};
use crate::failure::{Failure, Reason};

impl Disk {
    /// `path` chooses among the places that the idle slot's file on a boot partition can have.
    pub(crate) fn destinations(
        &self,
        host: &Host,
        path: fn(&BootFile) -> &Path,
    ) -> Result<Destinations, ActionError> {
        let (idle, running) = (self.boot.slot.other(), self.boot.slot);
        let partitions = self.slots.partition_paths(idle).zip(self.slots.partition_paths(running));
        let mut destinations: Destinations = partitions
            .map(|((part, idle), (_, running))| {
                (part.clone(), Destination::partition(idle, running))
            })
            .collect();

        let resolve = |path: &Path| {
            let unusable =
                |cause| Failure::new(Reason::SlotUnknown, format!("{}: {cause}", path.display()));
            host.resolve(path).map_err(unusable)
        };
        for ((part, idle), running) in
            self.files(idle)?.into_iter().zip(self.files(running)?.values())
        {
            let space = FileSpace {
                free: host.free_bytes(idle.staged.parent().unwrap_or(&idle.staged))?,
                replaced: fs::metadata(resolve(&idle.current)?).map_or(0, |about| about.len()),
            };
            let (idle, running) = (resolve(path(&idle))?, resolve(&running.current)?);
            destinations.insert(part, Destination { idle, running, file: Some(space) });
        }
        Ok(destinations)
    }

    fn files(&self, slot: Slot) -> Result<BTreeMap<PartName, BootFile>, osupgrade_boot::Error> {
        let configured = self.slots.files(slot).iter().map(|(part, path)| {
            (part.clone(), BootFile { staged: path.clone(), current: path.clone() })
        });
        Ok(configured.chain(self.bootloader.file(slot)?).collect())
    }
}
