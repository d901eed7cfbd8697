//! The UUIDs and labels that a release gives its partitions. A unified kernel image is signed, and
//! so cannot be told which slot it is in. It finds its partitions by these.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use osupgrade_catalog::{PartitionId, PartitionLabel, Release};
use uuid::Uuid;

use super::{Partition, Slot, SlotDevices};
use crate::gpt::{self, Entry, Table};
use crate::{Error, Lock, Place};

impl SlotDevices {
    /// Checks that [`Self::name_partitions`] would work, and would leave each UUID and label unique.
    pub fn check_names(&self, idle: Slot, release: &Release) -> Result<(), Error> {
        for (partition, id) in self.to_name(idle, release) {
            let (disk, number) = on_disk(partition)?;
            let table = read(disk)?;
            table.check_changeable().map_err(|why| unfit(partition, &why))?;
            if table.entry(number).map(|entry| entry.size) != Some(partition.size(&self.host)?) {
                return Err(unfit(
                    partition,
                    "the partition table on the disk has another size for it",
                ));
            }
            let is_idle = |number| {
                self.partitions[idle].iter().any(|p| p.on_disk == Some((disk.to_owned(), number)))
            };
            for other in table.entries().filter(|entry| !is_idle(entry.number)) {
                let taken = match &id.label {
                    _ if id.uuid == Some(other.uuid) => format!("partUUID {}", other.uuid),
                    Some(label) if label.as_str() == other.label => format!("partLabel {label}"),
                    _ => continue,
                };
                return Err(Error::LayoutMismatch(format!(
                    "the part {} has the {taken}, which partition {} has already; each release \
                     needs its own, so build it with a new version",
                    partition.part, other.number
                )));
            }
        }
        Ok(())
    }

    /// Marks the partitions as free, so that nothing takes them for a system while they are written.
    pub fn unname_partitions(&self, _: &Lock, idle: Slot, release: &Release) -> Result<(), Error> {
        let free = |id: &PartitionId| PartitionId {
            uuid: id.uuid.map(|_| Uuid::new_v4()),
            label: id.label.as_ref().map(|_| PartitionLabel::empty()),
        };
        rename(self.to_name(idle, release).map(|(partition, id)| (partition, free(id))))
    }

    /// Call it once every part has been verified.
    pub fn name_partitions(&self, _: &Lock, idle: Slot, release: &Release) -> Result<(), Error> {
        rename(self.to_name(idle, release).map(|(partition, id)| (partition, id.clone())))
    }

    /// `None` unless every partition of both slots is in a GPT that can be read.
    pub(super) fn table_entries(&self) -> Option<Vec<(&Partition, Entry)>> {
        let mut tables = BTreeMap::<&PathBuf, Option<Table>>::new();
        (self.all_partitions())
            .map(|partition| {
                let (disk, number) = partition.on_disk.as_ref()?;
                let table = tables.entry(disk).or_insert_with(|| gpt::read(disk).ok());
                Some((partition, table.as_ref()?.entry(*number)?))
            })
            .collect()
    }

    fn to_name<'a>(
        &'a self,
        idle: Slot,
        release: &'a Release,
    ) -> impl Iterator<Item = (&'a Partition, &'a PartitionId)> {
        let id = |partition: &'a Partition| {
            Some((partition, &release.parts.get(&partition.part)?.partition))
        };
        self.partitions[idle].iter().filter_map(id).filter(|(_, id)| !id.is_empty())
    }
}

/// The partitions of one disk change together.
fn rename<'a>(changes: impl Iterator<Item = (&'a Partition, PartitionId)>) -> Result<(), Error> {
    let mut by_disk = BTreeMap::<_, Vec<_>>::new();
    for (partition, id) in changes {
        let (disk, number) = on_disk(partition)?;
        by_disk.entry(disk).or_default().push((number, id));
    }
    by_disk.into_iter().try_for_each(|(disk, changes)| {
        gpt::rename(disk, &changes).map_err(|cause| {
            Error::PartitionTable(format!("cannot write the GPT of {}: {cause}", disk.display()))
        })
    })
}

fn on_disk(partition: &Partition) -> Result<(&Path, u32), Error> {
    let by_name = ["/dev/disk/by-partuuid", "/dev/disk/by-partlabel"];
    match (&partition.configured, &partition.on_disk) {
        (Place::Device(path), _) if by_name.iter().any(|links| path.starts_with(links)) => {
            let fix =
                format!("that path would change; set {} to {{partition: NUMBER}}", partition.key());
            Err(unfit(partition, &fix))
        }
        (_, Some((disk, number))) => Ok((disk, *number)),
        (_, None) => Err(unfit(partition, "it is not a partition of a disk")),
    }
}

fn read(disk: &Path) -> Result<Table, Error> {
    gpt::read(disk).map_err(|cause| {
        let disk = disk.display();
        Error::LayoutMismatch(format!("the release names its partitions, but {disk}: {cause}"))
    })
}

fn unfit(partition: &Partition, why: &str) -> Error {
    Error::LayoutMismatch(format!("the release sets the UUID or label of {partition}, but {why}"))
}
