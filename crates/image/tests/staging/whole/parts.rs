//! Releases of several parts.

use std::fs;

use osupgrade_catalog::StagedRelease;
use osupgrade_image::{FileSpace, TrustedKeys, verify};
use tempfile::TempDir;

use super::*;

/// A slot of the partitions `boot` and `root`, and the file `uki`.
struct Node {
    release: Release,
    slots: Destinations,
    keys: Vec<String>,
    progress: watch::Sender<Progress>,
    directory: TempDir,
}

fn content(name: &str) -> Vec<u8> {
    let mut bytes = noise(150 * KIB + name.len() * usize::from(name.as_bytes()[0]));
    if name == "uki" {
        bytes[..2].copy_from_slice(b"MZ");
        bytes[0x3c..0x44].copy_from_slice(b"\x40\0\0\0PE\0\0");
    }
    bytes
}

impl Node {
    async fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let release = Release { version: "v2".parse().unwrap(), parts: [].into(), signature: None };
        let (slots, progress) = (Destinations::new(), watch::Sender::default());
        let mut node = Self { release, slots, keys: Vec::new(), progress, directory };
        for name in ["boot", "root", "uki"] {
            let mut destination = Destination::partition(node.directory.path().join(name), "none");
            fs::write(&destination.idle, vec![OLD; 200 * KIB]).unwrap();
            destination.file =
                (name == "uki").then_some(FileSpace { free: 0, replaced: 200 * KIB as u64 });
            node.slots.insert(name.parse().unwrap(), destination);
            node.serve(name, &content(name), vec![Answer::of(&content(name))]).await;
        }
        node
    }

    async fn serve(&mut self, name: &str, file: &[u8], answers: Vec<Answer>) {
        let url = Server::start(answers).await.url;
        let part = Part { size: Some(file.len() as u64), ..Part::new(url, sha256(file)) };
        self.release.parts.insert(name.parse().unwrap(), part);
    }

    fn part(&mut self, name: &str) -> &mut Part {
        self.release.parts.get_mut(name).unwrap()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(&self.slots[name].idle).unwrap()
    }

    fn untouched(&self) -> bool {
        self.slots.keys().all(|name| self.read(name.as_str()) == [OLD; 200 * KIB])
    }

    fn stager(&self) -> Stager {
        Stager::new(&DownloadSettings::default(), Path::new("/"), &self.keys).unwrap()
    }

    async fn stage(&self) -> Result<StagedRelease, Error> {
        let hook = async {
            assert!(self.untouched(), "the hook must run before the first write");
            Ok::<_, Infallible>(())
        };
        let (stager, cancel) = (self.stager(), CancellationToken::new());
        let staged = stager.stage(&self.release, &self.slots, &self.progress, &cancel, hook).await;
        staged.map_err(|StageError::Image(error)| error)
    }

    async fn assert_refused(&self, reason: &str, words: &str) {
        assert_error(self.stager().probe(&self.release, &self.slots).await, reason, words);
        assert_error(self.stage().await, reason, words);
        assert!(self.untouched());
    }
}

#[tokio::test]
async fn every_part_is_written_and_read_back_and_a_file_gets_its_length() {
    let node = Node::new().await;
    let staged = node.stage().await.unwrap();
    assert!(node.read("boot").starts_with(&content("boot")));
    assert!(node.read("root").starts_with(&content("root")));
    assert!(node.read("uki") == content("uki"));
    assert_eq!(staged.checksum, node.release.manifest_checksum());
    let totals = node.progress.borrow().totals();
    assert_eq!((totals.downloaded, totals.written), (staged.size(), staged.size()));

    let cancel = CancellationToken::new();
    let again = || verify(&staged, &node.slots, &node.progress, &cancel);
    again().await.unwrap();
    fs::remove_file(&node.slots["uki"].idle).unwrap();
    assert_error(again().await, "VerificationFailed", "uki");
}

#[tokio::test]
async fn a_fault_of_any_part_is_found_before_the_first_is_written() {
    let mut node = Node::new().await;
    node.serve("uki", &content("uki"), vec![Answer::status(404)]).await;
    node.assert_refused("DownloadFailed", "part uki: ").await;
    node.serve("uki", &content("boot"), vec![Answer::of(&content("boot"))]).await;
    node.assert_refused("ImageFormatUnsupported", "not a unified kernel image").await;
    node.part("uki").size = None;
    node.assert_refused("LayoutMismatch", "needs its `size`").await;
    node.part("uki").size = Some(201 * KIB as u64);
    node.assert_refused("ImageTooLarge", "make room").await;

    let mut node = Node::new().await;
    node.part("boot").size = Some(MIB as u64);
    node.assert_refused("ImageTooLarge", "part boot: ").await;
    node.release.parts.remove("boot");
    node.assert_refused(
        "LayoutMismatch",
        "[root, uki], but this node's slots have [boot, root, uki]",
    )
    .await;
}

#[tokio::test]
async fn no_kernel_is_left_beside_a_root_that_failed() {
    let mut node = Node::new().await;
    let damaged = [&content("root")[..140 * KIB], &[0; 10 * KIB]].concat();
    node.serve("root", &content("root"), vec![Answer::of(&damaged)]).await;
    assert_error(node.stage().await, "ChecksumMismatch", "part root: ");
    for name in ["boot", "root", "uki"] {
        assert!(node.read(name).starts_with(&[0; 128 * KIB]), "{name}");
    }
}

#[tokio::test]
async fn one_signature_covers_the_version_and_all_parts_together() {
    let mut node = Node::new().await;
    node.keys = vec![public_key(1)];
    let root = node.part("root").checksum;
    node.release.signature = sign(1, root);
    node.assert_refused("SignatureInvalid", "not made by a trusted key").await;

    node.release.signature = sign(1, node.release.manifest_checksum());
    let signed = node.release.clone();
    let changes: [fn(&mut Node); 4] = [
        |node| node.release.version = "v3".parse().unwrap(),
        |node| node.part("boot").checksum = sha256(b"of another signed release"),
        |node| node.part("root").partition.label = "other".parse().ok(),
        |node| node.part("root").partition.uuid = "11".repeat(16).parse().ok(),
    ];
    for change in changes {
        change(&mut node);
        node.assert_refused("SignatureInvalid", "not made by a trusted key").await;
        node.release = signed.clone();
    }

    let mut staged = node.stage().await.unwrap();
    let keys = TrustedKeys::parse(&node.keys).unwrap();
    assert!(keys.vouch_for(&staged, &signed));
    for source in [DigestSource::Status, DigestSource::Index(root)] {
        staged.parts.get_mut("boot").unwrap().source = source;
        assert!(!keys.vouch_for(&staged, &signed), "{source:?}");
    }
}
