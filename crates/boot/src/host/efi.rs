//! The EFI variables through which systemd-boot and the system talk to each other.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::Host;

pub(crate) const DIRECTORY: &str = "/sys/firmware/efi/efivars";
const VENDOR: &str = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
const SECURE_BOOT: &str = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and visible both to the bootloader and to the system.
const ATTRIBUTES: [u8; 4] = 7_u32.to_le_bytes();

impl Host {
    /// The text of a variable, if it is set.
    pub(crate) fn loader_variable(&self, name: &str) -> io::Result<Option<String>> {
        let bytes = match fs::read(self.variable_path(name)?) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let units = bytes.get(ATTRIBUTES.len()..).unwrap_or_default().as_chunks().0.iter();
        let units = Vec::from_iter(units.map(|unit| u16::from_le_bytes(*unit)));
        Ok(Some(String::from_utf16_lossy(&units).replace('\0', "")).filter(|text| !text.is_empty()))
    }

    pub(crate) fn set_loader_variable(&self, name: &str, value: &str) -> io::Result<()> {
        self.remove_loader_variable(name)?;
        let text = value.encode_utf16().chain([0]).flat_map(u16::to_le_bytes);
        // efivarfs takes the attributes and the value in one write, which is durable when it returns.
        let bytes = Vec::from_iter(ATTRIBUTES.into_iter().chain(text));
        File::create_new(self.variable_path(name)?)?.write_all(&bytes)
    }

    pub(crate) fn remove_loader_variable(&self, name: &str) -> io::Result<()> {
        let path = self.variable_path(name)?;
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        // The kernel makes each variable immutable, to protect the firmware from `rm -r`.
        if let Some(flags) = ioctl_getflags(&file).ok().filter(|f| f.contains(IFlags::IMMUTABLE)) {
            ioctl_setflags(&file, flags - IFlags::IMMUTABLE)?;
        }
        fs::remove_file(path)
    }

    pub(crate) fn has_secure_boot(&self) -> bool {
        let bytes = self.resolve(format!("{DIRECTORY}/{SECURE_BOOT}")).and_then(fs::read);
        bytes.is_ok_and(|bytes| bytes.get(ATTRIBUTES.len()) == Some(&1))
    }

    fn variable_path(&self, name: &str) -> io::Result<PathBuf> {
        self.resolve(format!("{DIRECTORY}/{name}-{VENDOR}"))
    }
}
