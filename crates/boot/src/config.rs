//! The `bootloader` key of the agent's configuration, and what it calls the slots.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use crate::{Argv, Slot};

/// A value for each slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PerSlot<T> {
    #[serde(alias = "A")]
    pub a: T,
    #[serde(alias = "B")]
    pub b: T,
}

impl<T> PerSlot<T> {
    pub fn from_fn(mut value: impl FnMut(Slot) -> T) -> Self {
        Self { a: value(Slot::A), b: value(Slot::B) }
    }

    pub(crate) fn try_from_fn<E>(mut value: impl FnMut(Slot) -> Result<T, E>) -> Result<Self, E> {
        Ok(Self { a: value(Slot::A)?, b: value(Slot::B)? })
    }
}

impl<T> Index<Slot> for PerSlot<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        match slot {
            Slot::A => &self.a,
            Slot::B => &self.b,
        }
    }
}

impl<T> IndexMut<Slot> for PerSlot<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        match slot {
            Slot::A => &mut self.a,
            Slot::B => &mut self.b,
        }
    }
}

/// A slot's name in the boot order. It is also a part of the names of the slot's variables.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct BootName(String);

impl BootName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for BootName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b));
        if is_plain && (1..=16).contains(&name.len()) {
            return Ok(Self(name));
        }
        Err(format!("bootName is {name:?}; use up to 16 letters, digits, '_', '-' or '.'"))
    }
}

/// What the boot script calls each slot.
pub type BootNames = PerSlot<String>;

impl Default for BootNames {
    fn default() -> Self {
        Self::from_fn(|slot| slot.letter().to_owned())
    }
}

impl BootNames {
    /// Boot scripts compare names exactly, so `a` is not `A` here.
    pub(crate) fn slot(&self, name: &str) -> Option<Slot> {
        Slot::BOTH.into_iter().find(|&slot| self[slot] == name)
    }

    pub(crate) fn slot_in_any_case(&self, name: &str) -> Option<Slot> {
        Slot::BOTH.into_iter().find(|&slot| self[slot].eq_ignore_ascii_case(name))
    }
}

/// The `bootloader` key.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BootloaderKeys")]
pub enum BootloaderConfig {
    Grub(GrubConfig),
    Uboot(UbootConfig),
    SystemdBoot(SystemdBootConfig),
    Custom(CustomConfig),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SystemdBootConfig {
    /// Where the partition with `EFI/Linux` is mounted.
    pub esp: PathBuf,
}

impl Default for SystemdBootConfig {
    fn default() -> Self {
        Self { esp: "/efi".into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GrubConfig {
    /// The environment block.
    pub env: PathBuf,
}

impl Default for GrubConfig {
    fn default() -> Self {
        Self { env: "/boot/grub/grubenv".into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "UbootKeys")]
pub struct UbootConfig {
    /// The `fw_env.config` that says where the environment is.
    pub config: PathBuf,
    pub scheme: Scheme,
}

/// The variables by which a U-Boot script picks a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// `BOOT_ORDER`, `BOOT_A_LEFT` and `BOOT_B_LEFT`.
    Rauc,
    /// `upgrade_available` and `bootcount`, with the values that select each slot.
    Bootcount(PerSlot<BTreeMap<String, String>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomConfig {
    /// Speaks the verbs of RAUC's custom back ends.
    #[serde(deserialize_with = "custom_command")]
    pub command: Argv,
    /// Holds the marker. Both slots must see the same directory.
    pub state_dir: PathBuf,
}

fn custom_command<'de, D: Deserializer<'de>>(value: D) -> Result<Argv, D::Error> {
    Argv::deserialize_key("bootloader.custom.command", value)?
        .ok_or_else(|| serde::de::Error::missing_field("command"))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct BootloaderKeys {
    grub: Option<GrubConfig>,
    uboot: Option<UbootConfig>,
    systemd_boot: Option<SystemdBootConfig>,
    custom: Option<CustomConfig>,
}

impl TryFrom<BootloaderKeys> for BootloaderConfig {
    type Error = &'static str;

    fn try_from(keys: BootloaderKeys) -> Result<Self, Self::Error> {
        match (keys.grub, keys.uboot, keys.systemd_boot, keys.custom) {
            (Some(grub), None, None, None) => Ok(Self::Grub(grub)),
            (None, Some(uboot), None, None) => Ok(Self::Uboot(uboot)),
            (None, None, Some(systemd_boot), None) => Ok(Self::SystemdBoot(systemd_boot)),
            (None, None, None, Some(custom)) => Ok(Self::Custom(custom)),
            _ => Err("bootloader needs exactly one of grub, uboot, systemdBoot and custom, as in \
                      `grub: {}`"),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct UbootKeys {
    config: Option<PathBuf>,
    scheme: Option<SchemeName>,
    /// Read as text, so that `0x0a` and `010` reach U-Boot as they were typed.
    slot_variables: Option<PerSlot<BTreeMap<String, String>>>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum SchemeName {
    Rauc,
    Bootcount,
}

impl TryFrom<String> for SchemeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "rauc" => Ok(Self::Rauc),
            "bootcount" => Ok(Self::Bootcount),
            _ => Err(format!("bootloader.uboot.scheme is {name:?}; use rauc or bootcount")),
        }
    }
}

impl TryFrom<UbootKeys> for UbootConfig {
    type Error = &'static str;

    fn try_from(keys: UbootKeys) -> Result<Self, Self::Error> {
        let scheme = match (keys.scheme.unwrap_or(SchemeName::Rauc), keys.slot_variables) {
            (SchemeName::Rauc, None) => Scheme::Rauc,
            (SchemeName::Rauc, Some(_)) => return Err("slotVariables needs `scheme: bootcount`"),
            (SchemeName::Bootcount, None) => {
                return Err("`scheme: bootcount` needs slotVariables, \
                            as in {a: {boot_part: 2}, b: {boot_part: 3}}");
            }
            (SchemeName::Bootcount, Some(given)) => Scheme::Bootcount(checked(given)?),
        };
        Ok(Self { config: keys.config.unwrap_or_else(|| "/etc/fw_env.config".into()), scheme })
    }
}

fn checked(
    slots: PerSlot<BTreeMap<String, String>>,
) -> Result<PerSlot<BTreeMap<String, String>>, &'static str> {
    if slots.a == slots.b || !slots.a.keys().eq(slots.b.keys()) {
        return Err("slotVariables must give a and b different values for the same variables");
    }
    let unfit = |(name, value): (&String, &String)| {
        name.is_empty() || value.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    if slots.a.iter().chain(&slots.b).any(unfit) {
        return Err("slotVariables has an empty name or value, or a name with '='");
    }
    Ok(slots)
}
