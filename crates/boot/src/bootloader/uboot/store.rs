//! U-Boot's environment on its device or in its file.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::force_ro::ForceRo;
use super::image::{self, Image};
use super::locations::{self, Location};
use crate::bootloader::Storage;
use crate::bootloader::variables::Variables;
use crate::error::cannot;
use crate::host::mounts;
use crate::{Error, Finding, Hazard, Host, durable};

/// The environment as it was read.
pub(super) struct Store {
    copies: Vec<Stored>,
    /// The copy that U-Boot would load.
    current: usize,
    image: Image,
}

struct Stored {
    location: Location,
    path: PathBuf,
    start: u64,
    bytes: Vec<u8>,
    /// A plain file that holds nothing else.
    own_file: bool,
    read_only: bool,
    force_ro: Option<ForceRo>,
}

impl Store {
    pub(super) fn load(host: &Host, config: &Path) -> Result<Self, Error> {
        let invalid = |problem| Error::Bootloader(format!("{}: {problem}", config.display()));
        let text = host.read_text(config).map_err(cannot(Error::Bootloader, "read", config))?;
        let copies = (locations::parse(&text).map_err(invalid)?.into_iter())
            .map(|at| Stored::read(host, &at).map_err(|e| invalid(format!("cannot use {at}: {e}"))))
            .collect::<Result<Vec<_>, _>>()?;
        if let [one, two] = copies.as_slice()
            && one.path == two.path
            && one.start.abs_diff(two.start) < one.bytes.len() as u64
        {
            return Err(invalid(format!("{} overlaps {}", one.location, two.location)));
        }

        let redundant = copies.len() == 2;
        let images = copies.iter().map(|copy| Image::parse(&copy.bytes, redundant));
        let valid = images.enumerate().filter_map(|(index, image)| Some((index, image?)));
        let newest = valid.reduce(|one, two| if two.1.supersedes(&one.1) { two } else { one });
        // With no valid copy, fw_setenv writes its built-in defaults over the board's settings. We
        // refuse instead.
        let (current, image) = newest.ok_or_else(|| invalid(no_valid_copy(&copies)))?;
        Ok(Self { copies, current, image })
    }

    pub(super) fn variables(&self) -> &Variables {
        &self.image.variables
    }

    /// Writes the copy that is not in use, if there are two.
    pub(super) fn save(&self, variables: &Variables) -> Result<(), Error> {
        let target = &self.copies[(self.current + 1) % self.copies.len()];
        let counter = self.image.counter.map(|counter| counter.wrapping_add(1));
        let bytes = variables.fit(|v| image::pack(v, counter, &target.bytes)).ok_or_else(|| {
            let at = &target.location;
            Error::Bootloader(format!("the environment in {at} is full: remove a variable"))
        })?;
        let write = || {
            let file = target.open_to_write()?;
            if counter.is_none() && target.own_file {
                durable::replace(&target.path, &bytes)
            } else {
                durable::overwrite(&file, target.start, &target.bytes, &bytes)
            }
        };
        let written = match &target.force_ro {
            Some(protection) => protection.lifted(write),
            None => write(),
        };
        written.map_err(|cause| target.cannot_write(&cause))
    }

    pub(super) fn inspect(&self) -> Result<Vec<Finding>, Error> {
        self.copies.iter().try_for_each(Stored::check_writable)?;
        let [only] = self.copies.as_slice() else { return Ok(Vec::new()) };
        let (at, fix) = (&only.location, "build U-Boot with a redundant environment");
        Ok(vec![if only.own_file {
            Finding::warning(format!(
                "the environment in {at} has one copy. The agent replaces that file in one step, \
                 but U-Boot overwrites it: {fix}"
            ))
        } else {
            let message = format!(
                "the environment in {at} has one copy, which a power cut in mid-write can \
                 destroy: {fix}"
            );
            Finding::hazard(Hazard::SingleEnvironmentCopy, message)
        }])
    }

    pub(super) fn storage(&self) -> Vec<Storage> {
        let storage = |copy: &Stored| Storage {
            description: format!("the environment in {}", copy.location),
            path: copy.location.device.clone(),
            bytes: Some(copy.start..copy.start + copy.bytes.len() as u64),
        };
        self.copies.iter().map(storage).collect()
    }
}

fn no_valid_copy(copies: &[Stored]) -> String {
    let places: Vec<_> = copies.iter().map(|copy| copy.location.to_string()).collect();
    let redundant = copies.len() == 2;
    let fix = match copies.iter().any(|copy| Image::parse(&copy.bytes, !redundant).is_some()) {
        true if redundant => "it is a single environment, so list one copy",
        true => "it is a redundant environment, so list both copies",
        false => "check these against the board's U-Boot, and that it has run `saveenv` once",
    };
    format!("bad CRC in {}: {fix}", places.join(" and in "))
}

impl Stored {
    fn read(host: &Host, location: &Location) -> io::Result<Self> {
        let path = host.resolve(&location.device)?;
        let name = location.device.file_name().unwrap_or_default().to_string_lossy();
        // mtdblock looks like a disk, but hides an erase of the whole block behind each write.
        let flash = location.device.starts_with("/dev")
            && (name.starts_with("mtd") || name.starts_with("ubi"));
        if flash || fs::metadata(&path)?.file_type().is_char_device() {
            return Err(io::Error::other(
                "raw flash (MTD or UBI) needs erasing, which the agent does not do; \
                 use the custom back end with a script that calls fw_setenv",
            ));
        }

        let mut file = File::open(&path)?;
        let (metadata, length) = (file.metadata()?, file.seek(SeekFrom::End(0))?);
        let start =
            u64::try_from(location.offset).ok().or(length.checked_add_signed(location.offset));
        let start = (start.filter(|start| start + location.size as u64 <= length))
            .ok_or_else(|| io::Error::other(format!("it holds only {length:#x} bytes")))?;
        let mut bytes = vec![0; location.size];
        file.read_exact_at(&mut bytes, start)?;
        // A read-only block device can still be opened to write.
        let read_only = metadata.file_type().is_block_device()
            && host
                .read_text(mounts::sysfs(metadata.rdev(), "ro"))
                .is_ok_and(|ro| ro.trim() == "1");
        let own_file = metadata.is_file() && length == location.size as u64;
        let force_ro = ForceRo::of(host, &path);
        Ok(Self { location: location.clone(), path, start, bytes, own_file, read_only, force_ro })
    }

    fn check_writable(&self) -> Result<(), Error> {
        let checked = match &self.force_ro {
            Some(protection) => protection.check_can_lift(),
            None => self.open_to_write().map(drop),
        };
        checked.map_err(|cause| self.cannot_write(&cause))
    }

    fn open_to_write(&self) -> io::Result<File> {
        if self.read_only && self.force_ro.is_none() {
            return Err(io::Error::other("the device is read-only"));
        }
        File::options().write(true).open(&self.path)
    }

    fn cannot_write(&self, cause: &io::Error) -> Error {
        Error::Bootloader(format!("cannot write the environment in {}: {cause}", self.location))
    }
}
