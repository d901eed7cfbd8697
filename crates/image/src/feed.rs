//! The download, running ahead of the decoder in a task of its own.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use osupgrade_catalog::Checksum;
use osupgrade_fetch::Remote;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Error;
use crate::hash::Hasher;
use crate::retry::Persistent;

/// How many chunks may wait for the decoder. Each is under half a MiB.
const AHEAD: usize = 16;

/// A chunk; an empty one says that the file has ended and has the right checksum.
type Message = Result<Bytes, Error>;

pub(crate) struct Feed {
    pub download: Persistent,
    pub checksum: Checksum,
}

/// The download stops when this is dropped.
pub(crate) struct Running {
    remote: watch::Receiver<Remote>,
    _stop: DropGuard,
}

/// The file, for a blocking thread. It reaches its end only if the checksum is right.
pub(crate) struct Input {
    messages: mpsc::Receiver<Message>,
    chunk: Bytes,
    ended: bool,
}

impl Feed {
    pub(crate) fn start(self, cancel: &CancellationToken) -> (Input, Running) {
        let (sender, messages) = mpsc::channel(AHEAD);
        let (report, remote) = watch::channel(Remote::default());
        let stop = cancel.child_token();
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            let end = self.run(&sender, &report).await;
            let _ = sender.send(end.map(|()| Bytes::new())).await;
        }));
        let input = Input { messages, chunk: Bytes::new(), ended: false };
        (input, Running { remote, _stop: stop.drop_guard() })
    }

    async fn run(
        mut self,
        sender: &mpsc::Sender<Message>,
        report: &watch::Sender<Remote>,
    ) -> Result<(), Error> {
        let mut hasher = Hasher::new();
        let (expected, mut length) = (self.checksum, 0);
        self.download.progress.send_modify(|progress| progress.downloaded = 0);
        loop {
            let next = self.download.chunk().await;
            let remote = self.download.remote();
            report.send_replace(remote);
            let Some(chunk) = next? else {
                match hasher.clone().finish() {
                    actual if actual == expected => return Ok(()),
                    _ if self.download.doubt_end() => continue,
                    actual => return Err(Error::ChecksumMismatch { expected, actual, length }),
                }
            };
            hasher.update(&chunk);
            length += chunk.len() as u64;
            self.download.progress.send_modify(|progress| progress.download_total = remote.length);
            sender.send(Ok(chunk)).await.map_err(|_| Error::Cancelled)?;
        }
    }
}

impl Running {
    pub(crate) fn remote(&self) -> Remote {
        *self.remote.borrow()
    }
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() && !self.ended {
            let message = self.messages.blocking_recv().unwrap_or(Err(Error::Cancelled));
            self.chunk = message.map_err(io::Error::other)?;
            self.ended = self.chunk.is_empty();
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
