//! Staging a whole image, with no index.

mod formats;
mod network;
mod parts;
mod server;
mod slots;

use std::cell::Cell;
use std::convert::Infallible;
use std::path::Path;

use osupgrade_catalog::{DigestSource, Part, PartName, Release, StagedPart};
use osupgrade_image::{Destination, Destinations, DownloadSettings, Error, Progress};
use osupgrade_image::{StageError, Stager};
use tempfile::NamedTempFile;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::server::{Answer, Server};
use crate::{assert_error, public_key, sha256, sign};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// What a slot holds before it is written.
const OLD: u8 = 0xee;

struct Bench {
    server: Server,
    source: Part,
    signature: Option<String>,
    slot: NamedTempFile,
    settings: DownloadSettings,
    keys: Vec<String>,
    progress: watch::Sender<Progress>,
    cancel: CancellationToken,
    hook_ran: Cell<bool>,
}

impl Bench {
    async fn serving(file: &[u8], capacity: usize) -> Self {
        Self::new(file, capacity, vec![Answer::of(file)]).await
    }

    /// The catalog vouches for `file`, whatever the server does.
    async fn new(file: &[u8], capacity: usize, answers: Vec<Answer>) -> Self {
        let server = Server::start(answers).await;
        let slot = NamedTempFile::new().unwrap();
        std::fs::write(&slot, vec![OLD; capacity]).unwrap();
        let url = server.url.clone();
        Self {
            server,
            source: Part::new(url, sha256(file)),
            signature: None,
            slot,
            settings: DownloadSettings::default(),
            keys: Vec::new(),
            progress: watch::Sender::default(),
            cancel: CancellationToken::new(),
            hook_ran: Cell::new(false),
        }
    }

    fn stager(&self) -> Stager {
        Stager::new(&self.settings, Path::new("/"), &self.keys).unwrap()
    }

    fn release(&self) -> Release {
        Release::of_root("v2".parse().unwrap(), self.source.clone(), self.signature.clone())
    }

    fn slots(&self) -> Destinations {
        [(PartName::root(), Destination::partition(self.slot.path(), "unused without an index"))]
            .into()
    }

    async fn probe(&self) -> Result<(), Error> {
        self.stager().probe(&self.release(), &self.slots()).await
    }

    async fn stage(&self) -> Result<StagedPart, Error> {
        let hook = async {
            assert!(self.untouched(), "the hook must run before the first write");
            self.hook_ran.set(true);
            Ok::<_, Infallible>(())
        };
        let stager = self.stager();
        let staged =
            stager.stage(&self.release(), &self.slots(), &self.progress, &self.cancel, hook).await;
        staged.map(|staged| staged.parts[PartName::ROOT]).map_err(|StageError::Image(error)| error)
    }

    async fn assert_stages(&self, image: &[u8]) {
        let staged = self.stage().await.unwrap();
        assert_eq!(
            staged,
            StagedPart {
                digest: sha256(image),
                size: image.len() as u64,
                source: DigestSource::File
            }
        );
        assert!(self.hook_ran.get());
        assert!(self.content().starts_with(image));
    }

    /// Both the probe and staging refuse, and the way back is kept.
    async fn assert_refused(&self, reason: &str, words: &str) {
        assert_error(self.probe().await, reason, words);
        assert_error(self.stage().await, reason, words);
        assert!(self.untouched() && !self.hook_ran.get());
    }

    async fn until(&self, condition: impl FnMut(&Progress) -> bool) {
        self.progress.subscribe().wait_for(condition).await.unwrap();
    }

    fn content(&self) -> Vec<u8> {
        std::fs::read(&self.slot).unwrap()
    }

    fn untouched(&self) -> bool {
        let content = self.content();
        content == vec![OLD; content.len()]
    }

    fn has_no_superblock(&self) -> bool {
        self.content().starts_with(&[0; 128 * KIB])
    }
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
