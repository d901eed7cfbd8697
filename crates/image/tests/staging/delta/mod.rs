//! Packing an image, and staging it by its index.

mod costs;
mod devices;
mod faults;
mod mirrors;
mod patches;
mod peers;
mod properties;
mod server;

use std::cell::Cell;
use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use osupgrade_catalog::{Checksum, IndexLink};
use osupgrade_catalog::{DigestSource, Part, PartName, Release, StagedPart};
use osupgrade_image::{Destination, Destinations, Stager, pack};
use osupgrade_image::{DownloadSettings, Error, Packed, Progress, SharedIndexes, StageError};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::server::{Mood, Server};
use crate::{assert_error, public_key, sha256, sign};

const BLOCK: usize = 4096;
const HEAD: usize = 128 << 10;

/// The bytes that a staging took of each part of the packed file.
#[derive(Debug)]
struct Cost {
    patches: usize,
    list: usize,
    frames: usize,
}

/// A published image, and a node.
struct Site {
    image: Vec<u8>,
    packed: Packed,
    server: Server,
    source: Part,
    signature: Option<String>,
    settings: DownloadSettings,
    keys: Vec<String>,
    peers: Vec<SocketAddr>,
    indexes: SharedIndexes,
    progress: watch::Sender<Progress>,
    cancel: CancellationToken,
    hook_ran: Cell<bool>,
    directory: TempDir,
}

impl Site {
    /// The node runs the first of `old`, if any, and its idle slot has only zeros.
    async fn new(image: &[u8], old: &[&[u8]]) -> Self {
        let directory = TempDir::new().unwrap();
        let file = |name: String, bytes: &[u8]| {
            let name = directory.path().join(name);
            fs::write(&name, bytes).unwrap();
            osupgrade_image::ImageFile { file: fs::File::open(&name).unwrap(), name }
        };
        let old_files: Vec<_> = (0..).zip(old).map(|(n, old)| file(format!("{n}"), old)).collect();
        let www = directory.path().join("www");
        let packed = pack(&file("new".into(), image), "v2+site", &old_files, &www, &|_| {});
        let packed = packed.unwrap().save().unwrap();
        let server = Server::start(www).await;
        let (url, checksum) = (server.url(&packed.index.name), packed.index.checksum);
        let index = Some(IndexLink { url, checksum, signature: None });
        let source =
            Part { index, ..Part::new(server.url(&packed.image.name), packed.image.checksum) };
        let site = Self {
            image: image.to_vec(),
            packed,
            server,
            source,
            signature: None,
            settings: DownloadSettings::default(),
            keys: Vec::new(),
            peers: Vec::new(),
            indexes: SharedIndexes::default(),
            progress: watch::Sender::default(),
            cancel: CancellationToken::new(),
            hook_ran: Cell::new(false),
            directory,
        };
        site.set_running(old.first().unwrap_or(&&[][..]));
        site.set_idle(&[]);
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn set_running(&self, bytes: &[u8]) {
        fs::write(self.path("running"), bytes).unwrap();
    }

    /// Zeros follow, if the image needs more room.
    fn set_idle(&self, bytes: &[u8]) {
        let rest = vec![0; self.image.len().saturating_sub(bytes.len())];
        fs::write(self.path("idle"), [bytes, &rest].concat()).unwrap();
    }

    fn idle(&self) -> Vec<u8> {
        fs::read(self.path("idle")).unwrap()
    }

    /// Changes a published file.
    fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Checksum {
        let path = self.path("www").join(name);
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, &bytes).unwrap();
        sha256(&bytes)
    }

    /// Publishes files that an earlier release packed, in place of ours.
    fn serve_stored(&mut self, directory: &str) {
        fs::remove_dir_all(self.path("www")).unwrap();
        let stored = &stored(directory, ".index").with_file_name("");
        std::os::unix::fs::symlink(stored, self.path("www")).unwrap();
        for name in fs::read_dir(stored).unwrap().map(|file| file.unwrap().file_name()) {
            let name = name.to_str().unwrap();
            let checksum = sha256(&fs::read(self.path("www").join(name)).unwrap());
            let url = self.server.url(name);
            if name.ends_with(".index") {
                *self.link() = IndexLink { url, checksum, signature: None };
            } else if name.ends_with(".img.zst") {
                (self.source.url, self.source.checksum) = (url, checksum);
            }
        }
    }

    /// Changes the index, and the catalog with it.
    fn republish_index(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        self.link().checksum = self.edit(&self.packed.index.name.clone(), change);
    }

    fn link(&mut self) -> &mut IndexLink {
        self.source.index.as_mut().unwrap()
    }

    fn stager(&self) -> Stager {
        let stager = Stager::new(&self.settings, Path::new("/"), &self.keys).unwrap();
        stager.with_peers(self.peers.clone(), self.indexes.clone())
    }

    fn release(&self) -> Release {
        Release::of_root("v2".parse().unwrap(), self.source.clone(), self.signature.clone())
    }

    fn slots(&self) -> Destinations {
        [(PartName::root(), Destination::partition(self.path("idle"), self.path("running")))].into()
    }

    async fn probe(&self) -> Result<(), Error> {
        self.stager().probe(&self.release(), &self.slots()).await
    }

    async fn stage(&self) -> Result<StagedPart, Error> {
        let running = self.path("running");
        let before = (self.idle(), fs::read(&running).ok());
        self.server.forget();
        self.hook_ran.set(false);
        let hook = async {
            assert!(self.idle() == before.0, "the hook must run before the first write");
            self.hook_ran.set(true);
            Ok::<_, Infallible>(())
        };
        let (stager, slots) = (self.stager(), self.slots());
        let staged =
            stager.stage(&self.release(), &slots, &self.progress, &self.cancel, hook).await;
        assert!(fs::read(&running).ok() == before.1, "the running slot was written");
        assert!(self.hook_ran.get() || self.idle() == before.0);
        let rest = self.image.len().max(HEAD)..;
        assert!(self.idle().get(rest.clone()) == before.0.get(rest), "it wrote past the image");
        staged.map(|staged| staged.parts[PartName::ROOT]).map_err(|StageError::Image(error)| error)
    }

    async fn assert_stages(&self) -> StagedPart {
        let staged = self.stage().await.unwrap();
        assert_eq!((staged.digest, staged.size), (sha256(&self.image), self.image.len() as u64));
        assert!(self.hook_ran.get() && self.idle().starts_with(&self.image));
        staged
    }

    /// Staging fails, and the way back is kept.
    async fn assert_refused(&self, reason: &str, words: &str) {
        assert_error(self.stage().await, reason, words);
        assert!(!self.hook_ran.get());
    }

    /// The content of each skippable frame of the packed file: the patches' and then the list's.
    fn skippable(&self) -> Vec<Range<usize>> {
        let name = self.source.url.rsplit('=').next().unwrap();
        let (file, mut frames) = (fs::read(self.path("www").join(name)).unwrap(), Vec::new());
        let mut end = 0;
        while let [0x50..=0x5f, 0x2a, 0x4d, 0x18, a, b, c, d, ..] = file[end..] {
            let start = end + 8;
            end = start + u32::from_le_bytes([a, b, c, d]) as usize;
            frames.push(start..end);
        }
        frames
    }

    fn cost(&self) -> Cost {
        let list = self.skippable().pop().unwrap_or_default();
        let sent = |part: Range<usize>| {
            let ranges = self.server.ranges(".img.zst").into_iter();
            ranges
                .map(|sent| sent.end.min(part.end).saturating_sub(sent.start.max(part.start)))
                .sum()
        };
        // Every node asks for the first byte.
        Cost { patches: sent(1..list.start), frames: sent(list.end..usize::MAX), list: sent(list) }
    }

    /// In whole blocks' worth of bytes: what the last staging took of the frames, and of patches.
    fn downloaded(&self) -> (usize, usize) {
        (self.cost().frames / BLOCK, self.cost().patches / BLOCK)
    }

    fn written(&self) -> usize {
        self.progress.borrow().written as usize / BLOCK
    }
}

/// The file in a directory beside this one whose name ends so.
fn stored(directory: &str, end: &str) -> PathBuf {
    let directory =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/staging/delta").join(directory);
    let mut paths = fs::read_dir(directory).unwrap().map(|file| file.unwrap().path());
    paths.find(|path| path.to_str().unwrap().ends_with(end)).unwrap()
}

/// Blocks that do not compress, so that a block's download costs a block.
fn file(seed: u64, blocks: usize) -> Vec<u8> {
    let mut bytes = vec![0; blocks * BLOCK];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The next version of a file: it has the same bytes, but no block in common.
fn rebuilt(file: &[u8]) -> Vec<u8> {
    let mut bytes = file.to_vec();
    bytes.rotate_right(100);
    bytes
}
