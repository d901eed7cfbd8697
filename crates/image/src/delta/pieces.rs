//! Ranges of a file, fetched a little ahead of the thread that uses them.

use std::ops::Range;

use osupgrade_fetch::Download;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::retry::{Persistent, Retry};
use crate::{Error, Progress};

type Piece = Result<Vec<u8>, Error>;

/// The downloads stop when this is dropped.
pub(super) struct Pieces {
    /// They take the ranges in turn, and each holds one piece at most.
    lanes: Vec<mpsc::Receiver<Piece>>,
    taken: usize,
    _stop: DropGuard,
}

impl Pieces {
    /// `downloads` are all of the one file, and work side by side.
    pub(super) fn start(
        downloads: Vec<Download>,
        ranges: &[Range<u64>],
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Self {
        let total: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        progress.send_modify(|now| {
            (now.reusing, now.download_total) = (false, Some(now.downloaded + total));
        });
        let (stop, count) = (cancel.child_token(), downloads.len());
        let lane = |(lane, download)| {
            let (sender, receiver) = mpsc::channel(1);
            let ranges: Vec<_> = ranges.iter().skip(lane).step_by(count).cloned().collect();
            let mut download = Persistent::new(download, Retry::Always, progress.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                for range in ranges {
                    let Ok(place) = sender.reserve().await else { return };
                    place.send(download.piece(range).await);
                }
            }));
            receiver
        };
        let lanes = downloads.into_iter().enumerate().map(lane).collect();
        Self { lanes, taken: 0, _stop: stop.drop_guard() }
    }

    /// Blocks until the next range has arrived.
    pub(super) fn next(&mut self) -> Piece {
        let lane = self.taken % self.lanes.len();
        self.taken += 1;
        self.lanes[lane].blocking_recv().unwrap_or(Err(Error::Cancelled))
    }
}
