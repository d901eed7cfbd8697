//! What a unified kernel image says of itself, and what a kernel command line says of partitions.

use std::io::{Read, Seek};

use object::pe::{IMAGE_DIRECTORY_ENTRY_SECURITY, ImageNtHeaders32, ImageNtHeaders64};
use object::read::pe::{ImageNtHeaders, PeFile};
use object::{FileKind, LittleEndian, ReadCache, ReadRef};
use uuid::Uuid;

use crate::decode_text;

/// The most that is read of a section with text.
const MAX_TEXT: u32 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uki {
    /// The CPU that it is for, as the PE format numbers them.
    pub machine: u16,
    /// Whether it has a signature for Secure Boot, by whichever key.
    pub is_signed: bool,
    pub command_line: KernelCommandLine,
    pub os_release: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not a unified kernel image: {0}")]
pub struct NotAUki(String);

impl Uki {
    /// It reads only the headers and two small sections.
    pub fn read(file: impl Read + Seek) -> Result<Self, NotAUki> {
        let data = &ReadCache::new(file);
        match FileKind::parse(data) {
            Ok(FileKind::Pe32) => Self::parse::<ImageNtHeaders32>(data),
            Ok(FileKind::Pe64) => Self::parse::<ImageNtHeaders64>(data),
            _ => Err(NotAUki("it is no EFI program".into())),
        }
    }

    fn parse<'a, Pe: ImageNtHeaders>(data: impl ReadRef<'a>) -> Result<Self, NotAUki> {
        let file = PeFile::<Pe, _>::parse(data).map_err(|error| NotAUki(error.to_string()))?;
        // With several profiles, the first section of a name is the default's.
        let section = |name: &str| {
            let found = file.section_table().iter().find(|s| s.raw_name() == name.as_bytes());
            let missing = || NotAUki(format!("it has no section {name}"));
            found.map(|section| section.pe_file_range()).ok_or_else(missing)
        };
        let cut_short = || NotAUki("it is cut short".into());
        let text = |(offset, length): (u32, u32)| {
            let bytes = data.read_bytes_at(offset.into(), length.min(MAX_TEXT).into());
            Ok(decode_text(bytes.map_err(|()| cut_short())?).replace('\0', ""))
        };
        section(".linux")?;
        let ends = file.section_table().iter().map(|section| section.pe_file_range());
        let end = ends.map(|(offset, length)| u64::from(offset) + u64::from(length)).max();
        if end > data.len().ok() {
            return Err(cut_short());
        }
        Ok(Self {
            machine: file.nt_headers().file_header().machine.get(LittleEndian),
            is_signed: file.data_directory(IMAGE_DIRECTORY_ENTRY_SECURITY).is_some(),
            command_line: KernelCommandLine::parse(
                &section(".cmdline").map_or(Ok(String::new()), text)?,
            ),
            // systemd-boot passes over a file without this section.
            os_release: text(section(".osrel")?)?,
        })
    }
}

/// The words that are meant for the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelCommandLine(Vec<String>);

impl KernelCommandLine {
    /// Double quotes keep spaces within a word. What follows `--` is for init, and is left out.
    pub fn parse(line: &str) -> Self {
        let mut quoted = false;
        let words = line.split(|c: char| {
            quoted ^= c == '"';
            c.is_whitespace() && !quoted
        });
        Self(words.take_while(|word| *word != "--").map(|word| word.replace('"', "")).collect())
    }

    /// The last of a repeated parameter wins, as in the kernel.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// The partitions that systemd looks for by UUID, each with the usual name of its part.
    ///
    /// The first 16 bytes of a dm-verity root hash are the UUID of the data partition, and the last
    /// 16 that of the hash partition, unless the command line names the devices itself.
    pub fn partition_uuids(&self) -> Vec<(String, Uuid)> {
        let mut found = Vec::new();
        for (part, mount) in [("root", "root"), ("usr", "mount.usr")] {
            let hash = self.value(&format!("{part}hash")).and_then(|text| hex::decode(text).ok());
            let hash = hash.filter(|hash| hash.len() >= 32).unwrap_or_default();
            let find = |parameter: &str, from_hash: Option<&[u8; 16]>| match self.value(parameter) {
                Some(device) => device.strip_prefix("PARTUUID=")?.parse().ok(),
                None => from_hash.copied().map(Uuid::from_bytes),
            };
            let data = find(&format!("systemd.verity_{part}_data"), hash.first_chunk());
            let tree = find(&format!("systemd.verity_{part}_hash"), hash.last_chunk());
            found.extend(data.or_else(|| find(mount, None)).map(|uuid| (part.to_owned(), uuid)));
            found.extend(tree.map(|uuid| (format!("{part}-verity"), uuid)));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_hash_names_two_partitions_unless_the_devices_are_given() {
        let (hash, id) = ("11".repeat(16) + &"22".repeat(16), |byte| Uuid::from_bytes([byte; 16]));
        for (line, expected) in [
            (format!("usrhash={hash} root=LABEL=state"), vec![("usr", 0x11), ("usr-verity", 0x22)]),
            (
                format!("roothash={hash} root=/dev/mapper/root"),
                vec![("root", 0x11), ("root-verity", 0x22)],
            ),
            (
                format!("roothash={hash} systemd.verity_root_data=/dev/sda2"),
                vec![("root-verity", 0x22)],
            ),
            (format!("mount.usr=PARTUUID={} usrhash=00", id(3)), vec![("usr", 3)]),
            (format!("quiet -- usrhash={hash}"), vec![]),
        ] {
            let expected = expected.into_iter().map(|(part, byte)| (part.to_owned(), id(byte)));
            assert_eq!(KernelCommandLine::parse(&line).partition_uuids(), Vec::from_iter(expected));
        }
    }
}
