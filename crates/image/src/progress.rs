//! How far staging has come.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub phase: Phase,
    /// It goes back to zero if the file changes on the server.
    pub downloaded: u64,
    /// What `downloaded` will come to, as far as that is known.
    pub download_total: Option<u64>,
    /// Bytes written to the slot.
    pub written: u64,
    /// Bytes read from the slots: to find blocks to reuse, and from zero again to verify.
    pub read: u64,
    pub read_total: u64,
    /// Why the download is stalled, while it is being retried.
    pub retrying: Option<String>,
}

impl Progress {
    /// Whether the work in hand is to search the slots for blocks of the image.
    pub fn is_searching(&self) -> bool {
        self.phase != Phase::Verifying && self.read < self.read_total
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The slot has not been touched yet.
    #[default]
    Downloading,
    Writing,
    Verifying,
}
