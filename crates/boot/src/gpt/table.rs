//! A GPT as bytes, and the writes that change it. No I/O.
//!
//! Linux ignores the backup table, and not all firmware restores the primary from it. So the primary
//! has to be valid at every instant, although its header and its entries are in different sectors.
//! While the primary's entries are rewritten, its header points to the backup's.

use osupgrade_catalog::{PartitionId, PartitionLabel};
use uuid::Uuid;

pub(super) const MAGIC: &[u8] = b"EFI PART";
const MAX_ARRAY: u64 = 1 << 20;
const HEADER_LBA: u64 = 1;
const ARRAY_LBA: u64 = 2;
/// The attribute by which systemd knows not to use a partition that it discovers.
const NO_AUTO: u64 = 1 << 63;

/// The offsets of a header's fields.
mod header {
    pub(super) const LENGTH: usize = 12;
    pub(super) const CRC: usize = 16;
    pub(super) const OWN_LBA: usize = 24;
    pub(super) const OTHER_LBA: usize = 32;
    pub(super) const FIRST_USABLE_LBA: usize = 40;
    pub(super) const LAST_USABLE_LBA: usize = 48;
    pub(super) const ARRAY_LBA: usize = 72;
    pub(super) const ENTRIES: usize = 80;
    pub(super) const ENTRY_LENGTH: usize = 84;
    pub(super) const ARRAY_CRC: usize = 88;
    pub(super) const END: usize = 92;
}

/// The offsets of an entry's fields.
mod entry {
    pub(super) const TYPE: usize = 0;
    pub(super) const UUID: usize = 16;
    pub(super) const FIRST_LBA: usize = 32;
    pub(super) const LAST_LBA: usize = 40;
    pub(super) const ATTRIBUTES: usize = 48;
    pub(super) const LABEL: usize = 56;
    pub(super) const END: usize = 128;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub number: u32,
    /// The partition's type.
    pub kind: Uuid,
    pub uuid: Uuid,
    pub label: String,
    /// In bytes.
    pub size: u64,
}

/// The primary table.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    /// One whole sector.
    header: Vec<u8>,
    /// Whole sectors.
    array: Vec<u8>,
}

/// Whole sectors, and the byte of the disk at which they go.
pub(super) type Write = (u64, Vec<u8>);

impl Table {
    /// `read` gives the bytes at an offset, by their length.
    pub(super) fn parse(
        header: Vec<u8>,
        read: impl FnOnce(u64, usize) -> Option<Vec<u8>>,
    ) -> Result<Self, &'static str> {
        const DAMAGED: &str = "its partition table is damaged; repair it with fdisk";
        let mut table = Self { header, array: Vec::new() };
        let is_sane = (header::END..=table.header.len()).contains(&table.count(header::LENGTH))
            && table.count(header::ENTRY_LENGTH) >= entry::END
            && table.array_length() <= MAX_ARRAY;
        if !is_sane || sealed(table.header.clone()) != table.header {
            return Err(DAMAGED);
        }
        let offset = table.lba(header::ARRAY_LBA).checked_mul(table.sector()).ok_or(DAMAGED)?;
        table.array =
            read(offset, (table.array_sectors() * table.sector()) as usize).ok_or(DAMAGED)?;
        let is_whole = table.crc_of(&table.array) == field(&table.header, header::ARRAY_CRC);
        is_whole.then_some(table).ok_or(DAMAGED)
    }

    /// Those that are in use.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        let all =
            self.array[..self.array_length() as usize].chunks(self.count(header::ENTRY_LENGTH));
        let entries = all.zip(1..).map(|(bytes, number)| {
            let [first, last] =
                [entry::FIRST_LBA, entry::LAST_LBA].map(|at| u64::from_le_bytes(field(bytes, at)));
            let [kind, uuid] =
                [entry::TYPE, entry::UUID].map(|at| Uuid::from_bytes_le(field(bytes, at)));
            let sectors = last.saturating_add(1).saturating_sub(first);
            let units = bytes[entry::LABEL..entry::END]
                .as_chunks()
                .0
                .iter()
                .map(|u| u16::from_le_bytes(*u));
            let label =
                String::from_utf16_lossy(&Vec::from_iter(units.take_while(|unit| *unit != 0)));
            Entry { number, kind, uuid, label, size: sectors.saturating_mul(self.sector()) }
        });
        entries.filter(|entry| !entry.kind.is_nil())
    }

    pub(crate) fn entry(&self, number: u32) -> Option<Entry> {
        self.entries().find(|entry| entry.number == number)
    }

    /// Some boards keep their firmware where the entries usually are. After a cut we could not tell
    /// where theirs belong.
    pub(crate) fn check_changeable(&self) -> Result<(), String> {
        let (sectors, at) = (self.array_sectors(), self.lba(header::ARRAY_LBA));
        let is_usual = (at == ARRAY_LBA || at == self.backup_array_lba())
            && self.lba(header::FIRST_USABLE_LBA) >= ARRAY_LBA + sectors
            && self.lba(header::LAST_USABLE_LBA) < self.backup_array_lba();
        is_usual.then_some(()).ok_or_else(|| "the disk's GPT is not in the usual sectors".into())
    }

    /// The writes that rename these partitions. Each must be durable before the next begins.
    pub(super) fn rename(&self, changes: &[(u32, PartitionId)]) -> Result<Vec<Write>, String> {
        self.check_changeable()?;
        let mut array = self.array.clone();
        for (number, id) in changes {
            self.entry(*number).ok_or_else(|| format!("it has no partition {number}"))?;
            set_id(&mut array[(*number as usize - 1) * self.count(header::ENTRY_LENGTH)..], id);
        }
        let (backup, backup_array) = (self.lba(header::OTHER_LBA), self.backup_array_lba());
        let primary =
            |at, array: &[u8]| (HEADER_LBA, self.header_for(HEADER_LBA, backup, at, array));
        let mut writes = Vec::new();
        if self.lba(header::ARRAY_LBA) != ARRAY_LBA {
            // An earlier change was cut, and the primary still depends on the backup's entries.
            writes.extend([(ARRAY_LBA, self.array.clone()), primary(ARRAY_LBA, &self.array)]);
        }
        if array != self.array {
            writes.extend([
                (backup_array, array.clone()),
                (backup, self.header_for(backup, HEADER_LBA, backup_array, &array)),
                primary(backup_array, &array),
                (ARRAY_LBA, array.clone()),
                primary(ARRAY_LBA, &array),
            ]);
        }
        Ok(writes.into_iter().map(|(lba, bytes)| (lba * self.sector(), bytes)).collect())
    }

    fn header_for(&self, own: u64, other: u64, array_lba: u64, array: &[u8]) -> Vec<u8> {
        let mut bytes = self.header.clone();
        put(&mut bytes, header::OWN_LBA, &own.to_le_bytes());
        put(&mut bytes, header::OTHER_LBA, &other.to_le_bytes());
        put(&mut bytes, header::ARRAY_LBA, &array_lba.to_le_bytes());
        put(&mut bytes, header::ARRAY_CRC, &self.crc_of(array));
        sealed(bytes)
    }

    fn crc_of(&self, array: &[u8]) -> [u8; 4] {
        crc32fast::hash(&array[..self.array_length() as usize]).to_le_bytes()
    }

    fn backup_array_lba(&self) -> u64 {
        self.lba(header::OTHER_LBA).saturating_sub(self.array_sectors())
    }

    fn array_length(&self) -> u64 {
        self.count(header::ENTRIES) as u64 * self.count(header::ENTRY_LENGTH) as u64
    }

    fn array_sectors(&self) -> u64 {
        self.array_length().div_ceil(self.sector())
    }

    fn sector(&self) -> u64 {
        self.header.len() as u64
    }

    fn lba(&self, at: usize) -> u64 {
        u64::from_le_bytes(field(&self.header, at))
    }

    fn count(&self, at: usize) -> usize {
        u32::from_le_bytes(field(&self.header, at)) as usize
    }
}

fn set_id(bytes: &mut [u8], PartitionId { uuid, label }: &PartitionId) {
    if let Some(uuid) = uuid {
        put(bytes, entry::UUID, &uuid.to_bytes_le());
    }
    if let Some(label) = label {
        let mut text = Vec::from_iter(label.as_str().encode_utf16().flat_map(u16::to_le_bytes));
        text.resize(entry::END - entry::LABEL, 0);
        put(bytes, entry::LABEL, &text);
        let attributes = u64::from_le_bytes(field(bytes, entry::ATTRIBUTES)) & !NO_AUTO;
        let no_auto = if *label == PartitionLabel::empty() { NO_AUTO } else { 0 };
        put(bytes, entry::ATTRIBUTES, &(attributes | no_auto).to_le_bytes());
    }
}

/// The header with its checksum, which is taken while that field is zero.
fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    put(&mut bytes, header::CRC, &[0; 4]);
    let length = u32::from_le_bytes(field(&bytes, header::LENGTH)) as usize;
    let crc = crc32fast::hash(&bytes[..length]);
    put(&mut bytes, header::CRC, &crc.to_le_bytes());
    bytes
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}
