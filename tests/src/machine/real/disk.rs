//! A file with a GPT, attached as a loop device.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::process::Cleanup;
use crate::tools::{Debian, run};

const MIB: u64 = 1 << 20;

/// Two partitions of one size, end to end, from 1 MiB on.
pub(super) struct Disk {
    file: PathBuf,
    partition_size: u64,
    device: String,
    _detach: Cleanup,
}

impl Disk {
    pub(super) fn attach(file: PathBuf, partition_size: u64, tools: &Debian) -> Result<Self> {
        fs::File::create(&file)?.set_len(2 * partition_size + 2 * MIB)?;
        let table = file.with_extension("table");
        let size = partition_size / MIB;
        fs::write(&table, format!("label: gpt\nstart=1MiB,size={size}MiB\nsize={size}MiB\n"))?;
        let sfdisk =
            ["usr/sbin/sfdisk", "sbin/sfdisk"].into_iter().find(|p| tools.path(p).exists());
        run(tools.command(sfdisk.unwrap_or("sfdisk")).arg(&file).stdin(fs::File::open(table)?))?;

        let device =
            run(Command::new("losetup").args(["--find", "--show", "--partscan"]).arg(&file))?;
        let device = device.trim().to_owned();
        let _detach = Cleanup::new(r#"losetup --detach "$1""#, [&device]);
        // Not every kernel reads a GPT by itself.
        run(Command::new("partx").args(["--update", &device]))?;
        Ok(Self { file, partition_size, device, _detach })
    }

    /// Copies the file at `path` into a partition, counted from 1, and puts its device there.
    pub(super) fn take_over(&self, partition: u64, path: &Path) -> Result<()> {
        let content = fs::read(path)?;
        fs::remove_file(path)?;
        let device = fs::metadata(format!("{}p{partition}", self.device))?.rdev();
        mknodat(CWD, path, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, device)?;
        let mut partition = fs::OpenOptions::new().write(true).open(path)?;
        std::io::Write::write_all(&mut partition, &content)?;
        Ok(partition.sync_all()?)
    }

    /// A partition's bytes, read from the file behind the device.
    pub(super) fn read(&self, partition: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.partition_size.try_into()?];
        let offset = MIB + (partition - 1) * self.partition_size;
        std::os::unix::fs::FileExt::read_exact_at(
            &fs::File::open(&self.file)?,
            &mut bytes,
            offset,
        )?;
        Ok(bytes)
    }
}
