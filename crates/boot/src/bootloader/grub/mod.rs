//! GRUB, with the variables that RAUC's scripts use: `ORDER`, `x_OK` and `x_TRY`.

mod block;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;

use std::fmt;
use std::fs::File;
use std::io::Read;

use super::Backend;
use super::variables::{Variables, value_in};
use crate::error::cannot;
use crate::host::mounts::{self, Mounts};
use crate::{Boot, BootState, Error, Finding, GrubConfig, Host, PerSlot, Slot, SlotState, durable};

const ORDER: &str = "ORDER";
const OK: PerSlot<&str> = PerSlot { a: "A_OK", b: "B_OK" };
const TRY: PerSlot<&str> = PerSlot { a: "A_TRY", b: "B_TRY" };
const MAX_SIZE: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Grub {
    pub(super) host: Host,
    pub(super) config: GrubConfig,
}

impl fmt::Display for Grub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GRUB ({})", self.config.env.display())
    }
}

impl Backend for Grub {
    fn read(&self) -> Result<BootState, Error> {
        decode(&self.load()?.1).ok_or_else(|| {
            Error::Bootloader(format!(
                "{} has none of ORDER, A_OK and B_OK, so no A/B boot script uses it: \
                 install one, or set bootloader.grub.env to the block that it loads",
                self.config.env.display()
            ))
        })
    }

    fn write(&self, _: &Boot, state: &BootState) -> Result<(), Error> {
        let path = &self.config.env;
        let (old, before) = self.load()?;
        let mut after = before.clone();
        encode(state, &mut after);
        if after == before {
            return Ok(());
        }
        let new =
            after.fit(|variables| block::pack(variables, &old, is_ours)).ok_or_else(|| {
                Error::Bootloader(format!(
                    "{} is full ({} bytes): remove a variable with `grub-editenv unset`",
                    path.display(),
                    old.len()
                ))
            })?;
        // The file is overwritten in place, because a power cut after truncating it would lose all.
        // The first sector is written last, so that a variable which moves out of it is in its new
        // place before it leaves the old.
        let (file, cut) = (self.open_to_write()?, old.len().min(durable::SECTOR));
        durable::overwrite(&file, cut as u64, &old[cut..], &new[cut..])
            .and_then(|()| durable::overwrite(&file, 0, &old[..cut], &new[..cut]))
            .map_err(cannot(Error::Bootloader, "write", path))
    }

    fn inspect(&self) -> Result<Vec<Finding>, Error> {
        self.open_to_write()?;
        let Some(obstacle) = self.obstacle_to_saving() else { return Ok(Vec::new()) };
        Err(Error::Bootloader(format!(
            "{} is on {obstacle}, where GRUB cannot save variables, so a bad image would never \
             fall back: move it to a plain FAT or ext4 partition that both slots share",
            self.config.env.display()
        )))
    }
}

impl Grub {
    fn load(&self) -> Result<(Vec<u8>, Variables), Error> {
        let path = &self.config.env;
        let mut bytes = Vec::new();
        let size = (self.host.resolve(path).and_then(File::open))
            .and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes))
            .map_err(cannot(Error::Bootloader, "read", path))?;
        let parsed =
            if size as u64 == MAX_SIZE { Err("it is too large") } else { block::parse(&bytes) };
        let variables = parsed.map_err(|problem| {
            Error::Bootloader(format!(
                "{} is not usable, as {problem}: make it anew with `grub-editenv create`, \
                 and set A_OK=1 or B_OK=1 for the running slot",
                path.display()
            ))
        })?;
        Ok((bytes, variables))
    }

    fn open_to_write(&self) -> Result<File, Error> {
        let path = &self.config.env;
        let file = self.host.resolve(path).and_then(|path| File::options().write(true).open(path));
        file.map_err(cannot(Error::Bootloader, "write", path))
    }

    /// What keeps GRUB from saving the block, if anything does. `save_env` writes the disk's sectors
    /// directly, and refuses to do so on RAID, on LVM and on file systems with checksums.
    fn obstacle_to_saving(&self) -> Option<String> {
        let mounts = Mounts::of(&self.host);
        let mount = mounts.holding(&self.host, &self.config.env)?;
        if ["btrfs", "zfs", "overlay", "tmpfs"].contains(&mount.fs_type.as_str()) {
            return Some(mount.fs_type.clone());
        }
        let kinds = [("dm", "LVM or another device-mapper volume"), ("md", "software RAID")];
        let is = |entry| self.host.has(mounts::sysfs(mount.device, entry));
        kinds.into_iter().find(|(entry, _)| is(entry)).map(|(_, name)| name.to_owned())
    }
}

fn is_ours(line: &[u8]) -> bool {
    let names = [ORDER, OK.a, OK.b, TRY.a, TRY.b];
    line.starts_with(b"OSUPGRADE_") || names.iter().any(|name| value_in(line, name).is_some())
}

fn decode(variables: &Variables) -> Option<BootState> {
    [ORDER, OK.a, OK.b].into_iter().find_map(|name| variables.get(name))?;
    let order = variables.slots_in(ORDER).unwrap_or(Slot::BOTH.into());
    let slots = PerSlot::from_fn(|slot| {
        match (variables.get(OK[slot]), variables.get(TRY[slot]).unwrap_or("0")) {
            (Some("1"), "0") if order.contains(&slot) => SlotState::Bootable,
            (Some("1"), _) if order.contains(&slot) => SlotState::TriesExhausted,
            _ => SlotState::Disabled,
        }
    });
    let first = order.first().copied().unwrap_or(Slot::A);
    Some(BootState { first, slots, marker: variables.marker() })
}

fn encode(state: &BootState, variables: &mut Variables) {
    variables.set_slots(ORDER, [state.first, state.first.other()]);
    for slot in Slot::BOTH {
        let (ok, tried) = match state.slots[slot] {
            SlotState::Disabled => ("0", "0"),
            SlotState::Bootable => ("1", "0"),
            SlotState::TriesExhausted => ("1", "1"),
        };
        variables.set(OK[slot], ok);
        variables.set(TRY[slot], tried);
    }
    variables.set_marker(state.marker.as_ref());
}
