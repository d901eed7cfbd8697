//! Reads a disk's GPT, and changes the UUIDs and labels in it while the disk is in use.

mod table;

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use osupgrade_catalog::PartitionId;
use rustix::fs::{OFlags, fcntl_setfl};

pub use self::table::Entry;
pub(crate) use self::table::Table;
use crate::Host;
use crate::host::mounts::Mounts;

/// The sector sizes that disks have. The larger is also the alignment that direct I/O asks for.
const SECTORS: [usize; 2] = [512, 4096];
/// udev holds the lock for a moment. Whoever holds it for longer is partitioning the disk.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn read(disk: &Path) -> io::Result<Table> {
    read_from(&File::open(disk)?)
}

/// The host's path of the disk that the system runs from, and the partitions in its GPT.
pub fn system_partitions(host: &Host) -> Option<(PathBuf, Vec<Entry>)> {
    let disk = Mounts::of(host).system_disk(host)?;
    let entries = read(&host.resolve(&disk).ok()?).ok()?.entries().collect();
    Some((disk, entries))
}

fn read_from(disk: &File) -> io::Result<Table> {
    let read = |offset, length| {
        let mut bytes = vec![0; length];
        disk.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let mut headers = SECTORS.into_iter().filter_map(|sector| read(sector as u64, sector));
    let header = headers.find(|header| header.starts_with(table::MAGIC));
    header
        .map_or(Err("it has no GPT"), |header| Table::parse(header, read))
        .map_err(io::Error::other)
}

pub(crate) fn rename(disk: &Path, changes: &[(u32, PartitionId)]) -> io::Result<()> {
    let disk = File::options().read(true).write(true).open(disk)?;
    // This is how systemd and util-linux keep udev and each other off a disk that they partition.
    let started = Instant::now();
    while disk.try_lock().is_err() {
        if started.elapsed() > LOCK_TIMEOUT {
            return Err(io::Error::other("another program has locked the disk"));
        }
        sleep(Duration::from_millis(50));
    }
    let writes = read_from(&disk)?.rename(changes).map_err(io::Error::other)?;
    // The page cache would write whole pages, and one may reach into a partition that is in use.
    if disk.metadata()?.file_type().is_block_device() {
        fcntl_setfl(&disk, OFlags::DIRECT)?;
    }
    for (offset, bytes) in writes {
        let mut memory = vec![0; bytes.len() + SECTORS[1]];
        let start = memory.as_ptr().align_offset(SECTORS[1]);
        let aligned = &mut memory[start..][..bytes.len()];
        aligned.copy_from_slice(&bytes);
        disk.write_all_at(aligned, offset)?;
        disk.sync_all()?;
    }
    disk.unlock()
}
