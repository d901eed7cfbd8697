//! The two places that hold a system.

mod config;
mod naming;
mod partition;
mod running;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use osupgrade_catalog::PartName;
use serde::{Deserialize, Serialize};

pub use self::config::{Place, SlotConfig, SlotsConfig};
pub(crate) use self::partition::{Identity, Partition};
use crate::{Boot, BootNames, Error, Host, PerSlot, Refusal};

/// Shown as `a` or `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    A,
    B,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }

    /// `A` or `B`: its name in the marker and, unless another is configured, in the boot script.
    pub(crate) fn letter(self) -> &'static str {
        match self {
            Self::A => "A",
            Self::B => "B",
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.letter().to_ascii_lowercase())
    }
}

impl FromStr for Slot {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = Self::BOTH.into_iter().find(|s| s.letter().eq_ignore_ascii_case(name));
        named.ok_or_else(|| Error::SlotUnknown(format!("{name:?} is not a slot: use a or b")))
    }
}

/// The partitions of the two slots, and their files on a boot partition. Both slots have the same
/// parts, all partitions exist, and no two are the same.
#[derive(Clone, Debug)]
pub struct SlotDevices {
    host: Host,
    /// The one that holds the system comes first.
    partitions: PerSlot<Vec<Partition>>,
    /// By the host's paths.
    files: PerSlot<BTreeMap<PartName, PathBuf>>,
    boot_names: BootNames,
}

impl SlotDevices {
    pub fn find(host: &Host, config: &SlotsConfig) -> Result<Self, Error> {
        let partitions = PerSlot::try_from_fn(|slot| {
            let parts = config[slot].parts.iter();
            let found = parts.filter_map(|(part, place)| Partition::find(host, slot, part, place));
            let mut found = found.collect::<Result<Vec<_>, _>>()?;
            found.sort_by_key(|partition| !partition.part.is_system());
            Ok::<_, Error>(found)
        })?;
        let files = PerSlot::from_fn(|slot| {
            let file = |(part, place): (&PartName, &Place)| match place {
                Place::File(path) => Some((part.clone(), path.clone())),
                _ => None,
            };
            config[slot].parts.iter().filter_map(file).collect()
        });
        let slots = Self { host: host.clone(), partitions, files, boot_names: config.boot_names() };
        slots.check_distinct(config).map_err(Error::SlotUnknown)?;
        Ok(slots)
    }

    fn check_distinct(&self, config: &SlotsConfig) -> Result<(), String> {
        let (a, b) = (&config.a.parts, &config.b.parts);
        if !a.keys().eq(b.keys()) || !self.files.a.keys().eq(self.files.b.keys()) {
            let [a, b] = [a, b].map(|parts| PartName::list(parts.keys()));
            return Err(format!(
                "slot a has the parts [{a}] and slot b [{b}]; give both the same partitions and files"
            ));
        }
        let all = Vec::from_iter(self.all_partitions());
        for (index, one) in all.iter().enumerate() {
            if let Some(other) = all[index + 1..].iter().find(|p| p.identity == one.identity) {
                return Err(format!("{one} and {other} are the same device"));
            }
        }
        // FAT takes no notice of letter case.
        let mut seen = BTreeSet::new();
        for path in self.files.a.values().chain(self.files.b.values()) {
            let resolved = self.host.resolve(path).unwrap_or_else(|_| path.clone());
            if !seen.insert(resolved.as_os_str().to_ascii_lowercase()) {
                return Err(format!(
                    "two parts of the slots are the same file, {}",
                    path.display()
                ));
            }
        }
        if self.boot_names.a.eq_ignore_ascii_case(&self.boot_names.b) {
            return Err(format!("both slots have the bootName {}", self.boot_names.a));
        }
        Ok(())
    }

    /// This boot. It is an error if the running slot is not known for sure.
    pub fn boot(&self) -> Result<Boot, Error> {
        Ok(Boot { slot: self.running()?, id: self.host.boot_id()? })
    }

    /// For messages: `slot b (/dev/mmcblk0p3)`.
    pub fn describe(&self, slot: Slot) -> String {
        self.system(slot).to_string()
    }

    /// Where this process finds each partition of a slot.
    pub fn partition_paths(&self, slot: Slot) -> impl Iterator<Item = (&PartName, &Path)> {
        self.partitions[slot].iter().map(|partition| (&partition.part, &*partition.path))
    }

    /// The slot's files on a boot partition, by the host's paths.
    pub fn files(&self, slot: Slot) -> &BTreeMap<PartName, PathBuf> {
        &self.files[slot]
    }

    /// Refuses the running slot, one that is mounted or mapped, and one that cannot be written.
    pub fn check_idle(&self, slot: Slot) -> Result<(), Error> {
        self.check_unused(slot)?;
        self.partitions[slot].iter().try_for_each(|partition| partition.check_writable(&self.host))
    }

    /// The first two checks of [`Self::check_idle`], which have no effect on the host.
    pub(crate) fn check_unused(&self, slot: Slot) -> Result<(), Error> {
        if slot == self.running()? {
            return Err(Refusal::Running(slot).into());
        }
        self.partitions[slot].iter().try_for_each(|partition| partition.check_unused(&self.host))
    }

    /// The partition with the programs and the os-release.
    pub(crate) fn system(&self, slot: Slot) -> &Partition {
        &self.partitions[slot][0]
    }

    /// Each partition of `slot`, with the same part of the other slot.
    pub(crate) fn pairs(&self, slot: Slot) -> impl Iterator<Item = (&Partition, &Partition)> {
        self.partitions[slot].iter().zip(&self.partitions[slot.other()])
    }

    pub(crate) fn all_partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.a.iter().chain(&self.partitions.b)
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }
}
