//! How far staging has come.

use osupgrade_catalog::PartName;

/// The counts are those of the part in progress, unless they say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// `None` if the release has only one.
    pub part: Option<PartName>,
    /// Of the parts before this one.
    pub earlier: Totals,
    pub phase: Phase,
    /// It goes back to zero if the file changes on the server.
    pub downloaded: u64,
    /// What `downloaded` will come to, as far as that is known.
    pub download_total: Option<u64>,
    /// Bytes of earlier attempts, which a mirror with wrong bytes has spoiled.
    pub discarded: u64,
    /// Bytes from other nodes of the site, which `downloaded` leaves out.
    pub from_peers: u64,
    /// Bytes written to the slot.
    pub written: u64,
    /// Bytes read from the slots: to find blocks to reuse, and from zero again to verify.
    pub read: u64,
    pub read_total: u64,
    /// Whether the current step is to find and copy blocks of the slots, or to patch them.
    pub reusing: bool,
    /// Why the download is stalled, while it is being retried.
    pub retrying: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub downloaded: u64,
    pub from_peers: u64,
    pub written: u64,
}

impl Progress {
    /// Of all parts so far.
    pub fn totals(&self) -> Totals {
        let Totals { downloaded, from_peers, written } = self.earlier;
        Totals {
            downloaded: downloaded + self.discarded + self.downloaded,
            from_peers: from_peers + self.from_peers,
            written: written + self.written,
        }
    }

    pub(crate) fn start_over(&mut self) {
        let earlier = Totals { downloaded: self.earlier.downloaded, ..self.totals() };
        let discarded = self.discarded + self.downloaded;
        *self = Self { part: self.part.take(), earlier, discarded, ..Self::default() };
    }

    pub(crate) fn begin_part(&mut self, part: Option<PartName>) {
        *self = Self { part, earlier: self.totals(), ..Self::default() };
    }

    /// How many bytes of the current step are done, and how many it has. The first moves as long
    /// as the work does, since a node that shows no progress is given up.
    pub fn step(&self) -> (u64, Option<u64>) {
        match self.phase {
            Phase::Verifying => (self.read, Some(self.read_total)),
            _ if self.reusing => {
                let moved = self.written + self.downloaded;
                (self.read + moved, Some(self.read_total + moved))
            }
            _ => (
                self.discarded + self.downloaded,
                self.download_total.map(|total| self.discarded + total),
            ),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_zeros_shows_as_progress_though_nothing_is_read_or_downloaded() {
        let before = Progress { reusing: true, read: 5, read_total: 10, ..Progress::default() };
        let after = Progress { written: 10, ..before.clone() };
        assert_eq!([before.step(), after.step()], [(5, Some(10)), (15, Some(20))]);
    }

    #[test]
    fn a_patch_on_a_slow_link_shows_as_progress_though_nothing_is_read_or_written() {
        let before = Progress { reusing: true, read: 5, read_total: 10, ..Progress::default() };
        assert_eq!(Progress { downloaded: 3, ..before }.step(), (8, Some(13)));
    }
}
