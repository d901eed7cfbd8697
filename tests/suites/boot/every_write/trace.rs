//! What a program did to its files, as strace saw it, and what a power cut could have left of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use osupgrade_testbed::vm::tool;

const SECTOR: usize = 512;
/// At how many places a long write is torn.
const TEARS: usize = 96;
/// Every call that can change a file. One that [`parse`] does not model fails the test.
const CALLS: &str = "open,openat,creat,write,writev,pwrite64,pwritev,pwritev2,fsync,fdatasync,\
    truncate,ftruncate,fallocate,rename,renameat,renameat2,unlink,unlinkat";

/// Files by name, without their directories.
pub(super) type Disk = BTreeMap<String, Rc<Vec<u8>>>;

#[derive(Clone)]
pub(super) enum Call {
    Write {
        file: String,
        offset: usize,
        bytes: Vec<u8>,
    },
    SetLength {
        file: String,
        length: usize,
    },
    Rename {
        directory: String,
        from: String,
        to: String,
    },
    Remove {
        directory: String,
        file: String,
    },
    Sync {
        file: String,
    },
    /// The firmware sets or removes an EFI variable whole, before the call returns.
    SetVariable {
        name: String,
        value: Option<Vec<u8>>,
    },
}

pub(super) fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap().to_owned()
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
        let quoted = |index: usize| unescape(rest.split('"').nth(2 * index + 1).unwrap());
        let path = |bytes| String::from_utf8(bytes).unwrap();
        let described = || path(unescape(rest.split(['<', '>']).nth(1).unwrap()));
        let directory = || name_of(path(quoted(0)).rsplit_once('/').unwrap().0);
        let last = || rest.rsplit_once(", ").unwrap().1.split(')').next().unwrap().parse().unwrap();
        Some(match name {
            "open" | "openat" if !rest.contains("O_TRUNC") => return None,
            "fsync" | "fdatasync" => Call::Sync { file: name_of(&described()) },
            "pwrite64" => {
                Call::Write { file: name_of(&described()), offset: last(), bytes: quoted(0) }
            }
            "ftruncate" => Call::SetLength { file: name_of(&described()), length: last() },
            "rename" => Call::Rename {
                directory: directory(),
                from: name_of(&path(quoted(0))),
                to: name_of(&path(quoted(1))),
            },
            "write" if described().contains("/efivars/") => {
                Call::SetVariable { name: name_of(&described()), value: Some(quoted(0)) }
            }
            "unlink" if path(quoted(0)).contains("/efivars/") => {
                Call::SetVariable { name: name_of(&path(quoted(0))), value: None }
            }
            "unlink" => Call::Remove { directory: directory(), file: name_of(&path(quoted(0))) },
            _ => panic!("{name} is not known to be safe from a power cut: {line:.400}"),
        })
    };
    log.lines().filter_map(call).collect()
}

pub(super) fn replay<'a>(start: &Disk, calls: impl IntoIterator<Item = &'a Call>) -> Disk {
    let mut disk = start.clone();
    for call in calls {
        match call.clone() {
            Call::Write { file, offset, bytes } => {
                let content = Rc::make_mut(disk.entry(file).or_default());
                content.resize(content.len().max(offset + bytes.len()), 0);
                content[offset..][..bytes.len()].copy_from_slice(&bytes);
            }
            Call::SetLength { file, length } => {
                Rc::make_mut(disk.entry(file).or_default()).resize(length, 0)
            }
            Call::Rename { from, to, .. } => {
                drop(disk.remove(&from).map(|content| disk.insert(to, content)))
            }
            Call::SetVariable { name, value: Some(value) } => drop(disk.insert(name, value.into())),
            Call::SetVariable { name, value: None } | Call::Remove { file: name, .. } => {
                drop(disk.remove(&name))
            }
            Call::Sync { .. } => {}
        }
    }
    disk
}

/// Hands on the disks that a cut right after the last of `calls` may leave, and whether each is torn.
///
/// Changes since the last sync of their file or directory may be there or not. The last write may
/// have stopped at any sector, from either end. A rename on FAT may leave both names, neither, or
/// the new one in its short form.
pub(super) fn after_cut(start: &Disk, calls: &[Call], mut check: impl FnMut(&Disk, bool)) {
    let Some((last, earlier)) = calls.split_last() else { return check(start, false) };
    let is_synced = |&index: &usize| {
        let name = match &calls[index] {
            Call::Write { file, .. } | Call::SetLength { file, .. } => file,
            Call::Rename { directory, .. } | Call::Remove { directory, .. } => directory,
            Call::Sync { .. } | Call::SetVariable { .. } => return true,
        };
        calls[index..].iter().any(|later| matches!(later, Call::Sync { file } if file == name))
    };
    let durable = (0..earlier.len()).filter(is_synced).map(|index| &earlier[index]);
    let mut befores = vec![replay(start, earlier), replay(start, durable)];
    befores.dedup();
    for before in befores {
        check(&replay(&before, [last]), false);
        match last {
            Call::Write { file, offset, bytes } => {
                let sectors = bytes.len() / SECTOR;
                for sector in (1..sectors).step_by(sectors.div_ceil(TEARS).max(1)) {
                    let at = sector * SECTOR;
                    for (offset, part) in [(*offset, &bytes[..at]), (offset + at, &bytes[at..])] {
                        let part = Call::Write { file: file.clone(), offset, bytes: part.to_vec() };
                        check(&replay(&before, [&part]), true);
                    }
                }
            }
            Call::Rename { from, to, .. } => {
                let mut neither = before.clone();
                let Some(content) = neither.remove(from) else { continue };
                let mut short = neither.clone();
                short.insert(
                    format!("osupgr~1.{}", to.rsplit('.').next().unwrap()),
                    content.clone(),
                );
                let mut both = before;
                both.insert(to.clone(), content);
                [neither, short, both].iter().for_each(|disk| check(disk, true));
            }
            _ => {}
        }
    }
}
