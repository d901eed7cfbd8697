//! The `slots` key of the agent's configuration.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use osupgrade_catalog::PartName;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{BootName, BootNames, PerSlot, Slot};

pub type SlotsConfig = PerSlot<SlotConfig>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotConfig {
    pub parts: BTreeMap<PartName, Place>,
    /// What the boot script calls the slot, if not `A` or `B`.
    pub boot_name: Option<BootName>,
}

/// Where a slot keeps one part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A block device, or a plain file of fixed size.
    Device(PathBuf),
    /// With no disk, it is on the disk that the running system is read from.
    Partition { disk: Option<PathBuf>, number: NonZeroU32 },
    /// A file on a mounted boot partition.
    File(PathBuf),
}

impl SlotsConfig {
    pub fn boot_names(&self) -> BootNames {
        let configured = |slot: Slot| self[slot].boot_name.as_ref().map(BootName::as_str);
        BootNames::from_fn(|slot| configured(slot).unwrap_or(slot.letter()).to_owned())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(path) | Self::File(path) => path.display().fmt(f),
            Self::Partition { disk: None, number } => write!(f, "partition {number}"),
            Self::Partition { disk: Some(disk), number } => {
                write!(f, "partition {number} of {}", disk.display())
            }
        }
    }
}

/// Every key but `bootName` is the name of a part. serde's `flatten` would lose the line of an error.
impl<'de> Deserialize<'de> for SlotConfig {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_map(SlotVisitor)
    }
}

struct SlotVisitor;

impl<'de> Visitor<'de> for SlotVisitor {
    type Value = SlotConfig;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the parts of a slot, as in {root: /dev/sda2}")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<SlotConfig, A::Error> {
        let mut slot = SlotConfig::default();
        while let Some(key) = map.next_key::<String>()? {
            if key.replace(['_', '-'], "").eq_ignore_ascii_case("bootName") {
                slot.boot_name = map.next_value()?;
                continue;
            }
            let name = key.parse().map_err(A::Error::custom)?;
            if slot.parts.insert(name, map.next_value()?).is_some() {
                return Err(A::Error::custom(format!("the part {key} is given twice")));
            }
        }
        if slot
            .parts
            .iter()
            .all(|(name, place)| name.is_kernel() || matches!(place, Place::File(_)))
        {
            return Err(A::Error::custom(
                "a slot needs a partition for its system, as in {root: /dev/sda2}",
            ));
        }
        Ok(slot)
    }
}

impl<'de> Deserialize<'de> for Place {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(PlaceVisitor)
    }
}

const PLACES: &str =
    "a device's path, {partition: NUMBER}, {disk: PATH, partition: NUMBER} or {file: PATH}";

struct PlaceVisitor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlaceKeys {
    disk: Option<PathBuf>,
    partition: Option<NonZeroU32>,
    file: Option<PathBuf>,
}

impl<'de> Visitor<'de> for PlaceVisitor {
    type Value = Place;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PLACES)
    }

    fn visit_str<E: Error>(self, path: &str) -> Result<Place, E> {
        Ok(Place::Device(path.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Place, A::Error> {
        match PlaceKeys::deserialize(MapAccessDeserializer::new(map))? {
            PlaceKeys { disk, partition: Some(number), file: None } => {
                Ok(Place::Partition { disk, number })
            }
            PlaceKeys { disk: None, partition: None, file: Some(path) } => Ok(Place::File(path)),
            _ => Err(A::Error::custom(format!("a part of a slot is {PLACES}"))),
        }
    }
}
