//! The boots and reboots that a guest has reported on its console.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use crate::Slot;

/// A boot that reached user space, as the guest reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boot {
    pub id: String,
    /// By the device that is mounted on `/`, or on `/usr`.
    pub slot: Slot,
    /// `mixed` if the kernel came with another release than the root.
    pub version: String,
}

/// Follows the console's file. Tests poll it ten times a second over scores of boots, so it reads
/// each line only once.
#[derive(Default)]
pub(super) struct BootLog {
    path: PathBuf,
    offset: u64,
    pub(super) boots: Vec<Boot>,
    pub(super) reboots: usize,
}

impl BootLog {
    pub(super) fn of(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    /// Takes in the whole lines that were written since the last call.
    pub(super) fn update(&mut self) -> &Self {
        let mut new = Vec::new();
        if let Ok(mut file) = File::open(&self.path) {
            file.seek(SeekFrom::Start(self.offset)).expect("the console's file seeks");
            file.read_to_end(&mut new).expect("the console's file reads");
        }
        new.truncate(new.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        self.offset += new.len() as u64;
        let new = String::from_utf8_lossy(&new);
        self.boots.extend(boots(&new));
        self.reboots += new.matches("Restarting system").count();
        self
    }
}

pub(super) fn boots(console: &str) -> impl Iterator<Item = Boot> {
    console.split("booted: ").skip(1).filter_map(|report| {
        let words: Vec<_> = report.split_whitespace().take(4).collect();
        let (id, slot, version) = match words[..] {
            [id, "a", version, "."] => (id, Slot::A, version),
            [id, "b", version, "."] => (id, Slot::B, version),
            _ => return None,
        };
        Some(Boot { id: id.to_owned(), slot, version: version.to_owned() })
    })
}
