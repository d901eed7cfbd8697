//! What a program did to its files, as strace saw it, and what a power cut could have left of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use osupgrade_testbed::vm::tool;

const SECTOR: usize = 512;
/// Every call that can change a file. One that [`parse`] does not model fails the test.
const CALLS: &str = "open,openat,creat,write,writev,pwrite64,pwritev,pwritev2,fsync,fdatasync,\
    truncate,ftruncate,fallocate,rename,renameat,renameat2,unlink,unlinkat";

/// Files by name.
pub(super) type Disk = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub(super) enum Call {
    Write { file: String, offset: usize, bytes: Vec<u8> },
    Sync { file: String },
}

/// Add a program, and its calls on `files` go to `log`.
pub(super) fn strace(log: &Path, files: impl Iterator<Item = impl AsRef<Path>>) -> Command {
    let mut command = tool("strace");
    command.args(["-fqqyzxx", "-s", "16777216", "-e", "signal=none", "-e", CALLS, "-o"]).arg(log);
    for file in files {
        command.arg("-P").arg(file.as_ref());
    }
    command
}

pub(super) fn parse(log: &str) -> Vec<Call> {
    let unescape = |text: &str| hex::decode(text.replace(r"\x", "")).unwrap();
    let call = |line: &str| {
        let (name, rest) = line.split_once(' ').unwrap().1.trim_start().split_once('(')?;
        if name.starts_with("open") && !rest.contains("O_TRUNC") {
            return None;
        }
        let path = String::from_utf8(unescape(rest.split(['<', '>']).nth(1).unwrap())).unwrap();
        let file = path.rsplit('/').next().unwrap().to_owned();
        Some(match name {
            "fsync" | "fdatasync" => Call::Sync { file },
            "pwrite64" => {
                let offset = rest.rsplit_once(", ").unwrap().1.split(')').next().unwrap();
                let bytes = unescape(rest.split('"').nth(1).unwrap());
                Call::Write { file, offset: offset.parse().unwrap(), bytes }
            }
            _ => panic!("{name} on {file} is not known to be safe from a power cut"),
        })
    };
    log.lines().filter_map(call).collect()
}

pub(super) fn replay<'a>(start: &Disk, calls: impl IntoIterator<Item = &'a Call>) -> Disk {
    let mut disk = start.clone();
    for call in calls {
        if let Call::Write { file, offset, bytes } = call {
            disk.get_mut(file).unwrap()[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }
    disk
}

/// The disks that a cut right after the last of `calls` may leave, and whether each is torn.
///
/// Writes since their file's last sync may be there or not, and the last may have stopped at any
/// sector, from either end.
pub(super) fn after_cut(start: &Disk, calls: &[Call]) -> Vec<(Disk, bool)> {
    let synced = |index: usize| match &calls[index] {
        Call::Write { file, .. } => {
            calls[index..].iter().any(|later| matches!(later, Call::Sync { file: f } if f == file))
        }
        Call::Sync { .. } => true,
    };
    let Some((last, earlier)) = calls.split_last() else { return vec![(start.clone(), false)] };
    let durable = (0..earlier.len()).filter(|&index| synced(index)).map(|index| &earlier[index]);
    let mut disks = Vec::new();
    for before in [replay(start, earlier), replay(start, durable)] {
        disks.push((replay(&before, [last]), false));
        if let Call::Write { file, offset, bytes } = last {
            let sectors = bytes.len() / SECTOR;
            for at in
                (1..sectors).step_by(sectors.div_ceil(32).max(1)).map(|sector| sector * SECTOR)
            {
                for (offset, part) in [(*offset, &bytes[..at]), (offset + at, &bytes[at..])] {
                    let part = Call::Write { file: file.clone(), offset, bytes: part.to_vec() };
                    disks.push((replay(&before, [&part]), true));
                }
            }
        }
    }
    disks
}
