//! Blocks from other nodes, and what a node gives to those.

use bytes::Bytes;
use osupgrade_image::peers::{Request, Server};

use super::*;

/// A node that shares, with the image that it should get.
async fn node(image: &[u8], old: &[&[u8]]) -> Site {
    let mut site = Site::new(image, old).await;
    fs::write(site.path("token"), "a-token-of-some-length").unwrap();
    site.settings.peers = Some(osupgrade_image::peers::Settings {
        listen: "127.0.0.1:0".parse().unwrap(),
        token_file: site.path("token"),
        max_bytes_per_second: None,
    });
    site
}

impl Site {
    /// Starts a peer whose slots have these bytes. `alter` gets each answer before it is sent.
    async fn add_peer(&mut self, slots: [&[u8]; 2], alter: fn(Request, &mut Vec<u8>)) {
        let indexes = SharedIndexes::default();
        let stager = self.stager().with_peers(Vec::new(), indexes.clone());
        stager.share_index(&self.release(), &PartName::root()).await.unwrap();
        let [idle, running] = [0, 1].map(|n| self.path(&format!("peer-{}-{n}", self.peers.len())));
        fs::write(&idle, slots[0]).and_then(|()| fs::write(&running, slots[1])).unwrap();
        let slots = Destination::partition(idle, running);
        let answer = move |request: Request| {
            let answer = indexes.get(request.index()).and_then(|i| i.answer(request, &slots));
            std::future::ready(answer.map(Vec::from).map(|mut bytes| {
                alter(request, &mut bytes);
                Bytes::from(bytes)
            }))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.peers.push(listener.local_addr().unwrap());
        tokio::spawn(
            Server::new(self.settings.peers.as_ref().unwrap(), answer).unwrap().run(listener),
        );
    }
}

fn honest(_: Request, _: &mut Vec<u8>) {}

#[tokio::test]
async fn with_a_peer_the_origin_sends_one_byte_with_or_without_a_patch() {
    let old = file(1, 700);
    let image = [rebuilt(&old), vec![0; 64 * BLOCK], vec![7; 100]].concat();
    for old in [&[&old[..]][..], &[]] {
        let mut site = node(&image, old).await;
        site.add_peer([&image, &[]], honest).await;
        site.assert_stages().await;
        assert_eq!((site.server.sent(".index"), site.server.sent(".img.zst")), (0, 1));
        let totals = site.progress.borrow().totals();
        assert!(totals.downloaded <= 1, "{totals:?}");
        assert!((700 * BLOCK..720 * BLOCK).contains(&(totals.from_peers as usize)), "{totals:?}");
    }
}

#[tokio::test]
async fn the_origin_makes_up_for_what_has_changed_in_the_slot_that_a_peer_runs() {
    let image = file(1, 700);
    let mut mounted = image.clone();
    mounted[300 * BLOCK] ^= 1;
    let mut site = node(&image, &[]).await;
    site.add_peer([&file(2, 700), &mounted], honest).await;
    site.assert_stages().await;
    assert!((1..=32).contains(&site.downloaded().0), "{:?}", site.cost());
}

#[tokio::test]
async fn a_wrong_peer_is_left_at_its_first_wrong_answer_for_the_next_or_for_the_origin() {
    let image = file(1, 1024);
    let wrong: [fn(Request, &mut Vec<u8>); 3] = [
        |_, bytes| bytes.iter_mut().for_each(|byte| *byte ^= 1),
        |_, bytes| bytes.truncate(bytes.len() - 1),
        |_, bytes| bytes.rotate_left(1),
    ];
    for alter in wrong {
        let mut site = node(&image, &[]).await;
        site.add_peer([&image, &[]], alter).await;
        site.assert_stages().await;
        assert!(site.progress.borrow().from_peers <= 1 << 20);
        assert!(site.server.sent(".index") > 0 && site.downloaded().0 >= 768);

        site.set_idle(&[]);
        site.add_peer([&image, &[]], honest).await;
        site.assert_stages().await;
        assert_eq!((site.server.sent(".index"), site.server.sent(".img.zst")), (0, 1));
    }
}

#[tokio::test]
async fn nothing_leaves_a_slot_but_what_matches_the_index() {
    let image = file(1, 40);
    let mut site = node(&image, &[]).await;
    site.assert_stages().await;
    let index = site.link().checksum;
    let ask = |first, count| {
        let slots = Destination::partition(site.path("idle"), site.path("running"));
        site.indexes.get(index).unwrap().answer(Request::Blocks { index, first, count }, &slots)
    };
    let mut slot = [&image[..], &file(2, 8)].concat();
    slot[9 * BLOCK..][..6].copy_from_slice(b"secret");
    site.set_idle(&slot);
    site.set_running(&file(3, 48));

    let mut expected = image.clone();
    expected[8 * BLOCK..16 * BLOCK].fill(0);
    assert!(ask(0, 40).unwrap() == expected);
    for (first, count) in [(8, 8), (8, 1), (0, 1)] {
        assert_eq!(ask(first, count).unwrap(), &[][..], "{first} {count}");
    }
    for (first, count) in [(9, 8), (32, 16), (40, 8), (u32::MAX - 7, 256)] {
        assert_eq!(ask(first, count), None, "{first} {count}");
    }
}

#[tokio::test]
async fn an_index_that_no_trusted_key_signed_is_not_offered() {
    let mut site = node(&file(1, 40), &[]).await;
    let index = site.link().checksum;
    site.keys = vec![public_key(1)];
    site.signature = sign(1, site.source.checksum);
    site.stager().share_index(&site.release(), &PartName::root()).await.unwrap();
    assert!(site.indexes.get(index).is_none());

    site.link().signature = sign(1, index);
    site.stager().share_index(&site.release(), &PartName::root()).await.unwrap();
    assert!(site.indexes.get(index).is_some());
}
