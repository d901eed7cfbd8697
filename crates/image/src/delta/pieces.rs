//! Ranges of a file, fetched a little ahead of the thread that uses them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Mutex, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::retry::Persistent;
use crate::transfers::transfers;
use crate::{Error, Progress};

/// Hides the round trips of a distant server, as frames come in hundreds of small requests.
pub(super) const MAX_LANES: usize = 4;

type Piece = Result<Vec<u8>, Error>;

/// A file on a server.
pub(super) struct RemoteFile {
    /// A server that ignores ranges gets one download, whose one answer serves all that is asked
    /// for in the file's order.
    lanes: Vec<Arc<Mutex<Persistent>>>,
    pub seekable: bool,
    /// Where the last range that was asked for ends.
    position: AtomicU64,
    pub progress: watch::Sender<Progress>,
    pub cancel: CancellationToken,
}

/// The downloads stop when this is dropped.
pub(super) struct Pieces {
    /// They take the ranges in turn, and each holds one piece at most.
    lanes: Vec<mpsc::Receiver<Piece>>,
    taken: usize,
    count: usize,
    _stop: DropGuard,
}

impl RemoteFile {
    pub(super) fn new(download: Persistent, seekable: bool, cancel: CancellationToken) -> Self {
        let (progress, position) = (download.progress.clone(), AtomicU64::new(1));
        let forks = (1..if seekable { MAX_LANES } else { 1 }).map(|_| download.fork());
        let forks: Vec<_> = forks.collect();
        let lanes = [download].into_iter().chain(forks).map(|lane| Arc::new(Mutex::new(lane)));
        Self { lanes: lanes.collect(), seekable, position, progress, cancel }
    }

    /// Starts to fetch `ranges`, which ascend, with up to `lanes` requests at once.
    pub(super) fn pieces(&self, ranges: &[Range<u64>], lanes: usize) -> Pieces {
        // Where ranges are ignored, the bytes before each pass anyway. They are asked for, so that
        // they show as progress.
        let with_lead = |range: &Range<u64>| {
            let position = self.position.swap(range.end, Ordering::Relaxed);
            let from = if self.seekable { range.start } else { position.min(range.start) };
            (from..range.start, range.clone())
        };
        let ranges: Vec<_> = ranges.iter().map(with_lead).collect();
        let total: u64 = ranges.iter().map(|(lead, range)| range.end - lead.start).sum();
        self.progress.send_modify(|now| {
            (now.reusing, now.download_total) = (false, Some(now.downloaded + total));
        });

        let (stop, lanes) = (self.cancel.child_token(), &self.lanes[..lanes.min(self.lanes.len())]);
        let start = |(lane, download): (usize, &Arc<Mutex<Persistent>>)| {
            let ((sender, receiver), download) = (mpsc::channel(1), download.clone());
            let ranges: Vec<_> = ranges.iter().skip(lane).step_by(lanes.len()).cloned().collect();
            tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                let mut download = download.lock().await;
                for (lead, range) in ranges {
                    let Ok(place) = sender.reserve().await else { return };
                    place.send(fetch(&mut download, lead, range).await);
                }
            }));
            receiver
        };
        let lanes = lanes.iter().enumerate().map(start).collect();
        Pieces { lanes, taken: 0, count: ranges.len(), _stop: stop.drop_guard() }
    }
}

async fn fetch(download: &mut Persistent, lead: Range<u64>, range: Range<u64>) -> Piece {
    for passing in transfers(lead) {
        download.piece(passing).await?;
    }
    download.piece(range).await
}

impl Pieces {
    pub(super) fn has_ended(&self) -> bool {
        self.taken == self.count
    }

    /// Blocks until the next range has arrived.
    pub(super) fn next(&mut self) -> Piece {
        let lane = self.taken % self.lanes.len();
        self.taken += 1;
        self.lanes[lane].blocking_recv().unwrap_or(Err(Error::Cancelled))
    }
}
