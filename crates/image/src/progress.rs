//! How far staging has come.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub phase: Phase,
    /// Bytes of the file. It goes back to zero if the file changes on the server.
    pub downloaded: u64,
    pub download_total: Option<u64>,
    /// Decoded bytes in the slot.
    pub written: u64,
    /// How many of those have been read back.
    pub verified: u64,
    /// Why the download is stalled, while it is being retried.
    pub retrying: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The slot has not been touched yet.
    #[default]
    Downloading,
    Writing,
    Verifying,
}
