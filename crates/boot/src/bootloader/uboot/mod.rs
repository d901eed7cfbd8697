//! U-Boot, through the environment that `fw_env.config` points at.

mod bootcount;
mod force_ro;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod image;
mod locations;
mod lock;
mod rauc;
mod store;

use std::fmt;
use std::fs::File;

use self::store::Store;
use super::{Backend, Storage};
use crate::{Boot, BootNames, BootState, Error, Finding, Host, Scheme, UbootConfig};

#[derive(Debug)]
pub(super) struct Uboot {
    pub(super) host: Host,
    pub(super) config: UbootConfig,
    pub(super) names: BootNames,
}

impl fmt::Display for Uboot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "U-Boot ({})", self.config.config.display())
    }
}

impl Backend for Uboot {
    fn read(&self) -> Result<BootState, Error> {
        let store = self.load()?;
        match &self.config.scheme {
            Scheme::Rauc => rauc::decode(&self.names, store.variables()),
            Scheme::Bootcount(slots) => bootcount::decode(slots, store.variables()),
        }
        .map_err(|problem| self.unfit(&problem))
    }

    fn write(&self, boot: &Boot, state: &BootState) -> Result<(), Error> {
        let store = self.load()?;
        let mut variables = store.variables().clone();
        match &self.config.scheme {
            Scheme::Rauc => rauc::encode(&self.names, boot.slot, state, &mut variables),
            Scheme::Bootcount(slots) => bootcount::encode(slots, state, &mut variables),
        }
        variables.set_shared(state);
        if variables == *store.variables() { Ok(()) } else { store.save(&variables) }
    }

    fn lock(&self) -> Result<Option<File>, Error> {
        lock::take(&self.host, lock::TIMEOUT)
    }

    fn inspect(&self) -> Result<Vec<Finding>, Error> {
        let store = self.load()?;
        if let Scheme::Bootcount(_) = self.config.scheme {
            bootcount::check(store.variables()).map_err(|problem| self.unfit(&problem))?;
        }
        store.inspect()
    }

    fn storage(&self) -> Result<Vec<Storage>, Error> {
        Ok(self.load()?.storage())
    }
}

impl Uboot {
    fn load(&self) -> Result<Store, Error> {
        Store::load(&self.host, &self.config.config)
    }

    fn unfit(&self, problem: &str) -> Error {
        Error::Bootloader(format!("the environment of {self} {problem}"))
    }
}
