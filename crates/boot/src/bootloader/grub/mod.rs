//! GRUB, with the variables that RAUC's scripts use: `ORDER`, `x_OK` and `x_TRY`.

mod block;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;

use std::fmt;
use std::fs::File;
use std::io::Read;

use super::variables::{Variables, value_in};
use super::{Backend, Storage};
use crate::error::cannot;
use crate::host::mounts::{self, Mounts};
use crate::{
    Boot, BootNames, BootState, Error, Finding, GrubConfig, Host, PerSlot, Slot, SlotState, durable,
};

const ORDER: &str = "ORDER";
const MAX_SIZE: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Grub {
    pub(super) host: Host,
    pub(super) config: GrubConfig,
    pub(super) names: BootNames,
}

impl fmt::Display for Grub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GRUB ({})", self.config.env.display())
    }
}

impl Backend for Grub {
    fn read(&self) -> Result<BootState, Error> {
        self.decode(&self.load()?.1).map_err(|problem| {
            Error::Bootloader(format!("{} {problem}", self.config.env.display()))
        })
    }

    fn write(&self, _: &Boot, state: &BootState) -> Result<(), Error> {
        let path = &self.config.env;
        let (old, before) = self.load()?;
        let mut after = before.clone();
        self.encode(state, &mut after);
        if after == before {
            return Ok(());
        }
        let new = after
            .fit(|variables| block::pack(variables, &old, |line| self.is_ours(line)))
            .ok_or_else(|| {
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

    fn storage(&self) -> Result<Vec<Storage>, Error> {
        let path = self.config.env.clone();
        Ok(vec![Storage { description: path.display().to_string(), path, bytes: None }])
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
                 and set {}_OK=1 or {}_OK=1 for the running slot",
                path.display(),
                self.names.a,
                self.names.b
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

/// The variables.
impl Grub {
    /// The names of each slot's `x_OK` or `x_TRY`.
    fn variables(&self, suffix: &str) -> PerSlot<String> {
        PerSlot::from_fn(|slot| format!("{}_{suffix}", self.names[slot]))
    }

    fn is_ours(&self, line: &[u8]) -> bool {
        let (ok, tried) = (self.variables("OK"), self.variables("TRY"));
        let names = [ORDER, &ok.a, &ok.b, &tried.a, &tried.b];
        line.starts_with(b"OSUPGRADE_") || names.iter().any(|name| value_in(line, name).is_some())
    }

    fn decode(&self, variables: &Variables) -> Result<BootState, String> {
        let (ok, tried) = (self.variables("OK"), self.variables("TRY"));
        if [ORDER, &ok.a, &ok.b].into_iter().all(|name| variables.get(name).is_none()) {
            return Err(format!(
                "has none of {ORDER}, {} and {}, so no A/B boot script uses it: install one, or \
                 set bootloader.grub.env to the block that it loads",
                ok.a, ok.b
            ));
        }
        variables.check_boot_names(ORDER, &self.names, &ok)?;
        let order = variables.slots_in(ORDER, &self.names).unwrap_or(Slot::BOTH.into());
        let slots = PerSlot::from_fn(|slot| {
            match (variables.get(&ok[slot]), variables.get(&tried[slot]).unwrap_or("0")) {
                (Some("1"), "0") if order.contains(&slot) => SlotState::Bootable,
                (Some("1"), _) if order.contains(&slot) => SlotState::TriesExhausted,
                _ => SlotState::Disabled,
            }
        });
        Ok(variables.state(order.first().copied().unwrap_or(Slot::A), slots))
    }

    fn encode(&self, state: &BootState, variables: &mut Variables) {
        let (ok, tried) = (self.variables("OK"), self.variables("TRY"));
        let before = self.decode(variables).ok();
        variables.set_slots(ORDER, &self.names, [state.first, state.first.other()]);
        for slot in Slot::BOTH {
            let slot_state = state.slots[slot];
            variables.set(&ok[slot], if slot_state == SlotState::Disabled { "0" } else { "1" });
            // Some scripts count tries in this variable. Writing 1 over a 3 would give a slot that
            // does not boot two more of them.
            let is_unchanged = before.as_ref().is_some_and(|old| old.slots[slot] == slot_state);
            if !is_unchanged || variables.get(&tried[slot]).is_none() {
                let is_spent = slot_state == SlotState::TriesExhausted;
                variables.set(&tried[slot], if is_spent { "1" } else { "0" });
            }
        }
        variables.set_shared(state);
    }
}
