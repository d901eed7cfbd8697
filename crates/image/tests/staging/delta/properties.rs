//! Whatever the slots hold, and whatever has happened to an index or a patch.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::costs::versions;
use super::*;

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// A disk made of a few files that others have too: whole, in part, rebuilt, twice or damaged.
fn disk() -> impl Strategy<Value = Vec<u8>> {
    let blocks = prop_oneof![6 => 1..60_usize, 1 => 400..600_usize];
    let part = (0..4_u64, blocks, 0..7_u8).prop_map(|(seed, blocks, kind)| {
        let mut bytes = file(seed, blocks);
        match kind {
            0 => bytes.fill(0),
            1 => bytes.fill(0xff),
            2 => bytes = rebuilt(&bytes),
            4 => bytes.iter_mut().step_by(50).for_each(|byte| *byte ^= 1),
            3 => bytes[blocks * BLOCK / 2] ^= 1,
            _ => {}
        }
        bytes
    });
    let cut = prop_oneof![Just(0), 0..BLOCK];
    (prop::collection::vec(part, 1..6), cut).prop_map(|(parts, cut)| {
        let bytes = parts.concat();
        bytes[..bytes.len() - cut].to_vec()
    })
}

/// Hides megabytes from proptest's report, which gives the case's number.
#[derive(Clone)]
struct Disk(Vec<u8>);

impl std::fmt::Debug for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Each is where, as a share of the length, and what is written there. No bytes cut the file.
type Damage = Vec<(f64, Vec<u8>)>;

fn damage() -> impl Strategy<Value = Damage> {
    // Counts and lengths are the worst to get wrong, and a file's structure is at its ends.
    let place = prop_oneof![0.0..0.02, 0.0..1.0, 0.85..1.0];
    let bytes = prop_oneof![prop::collection::vec(any::<u8>(), 0..5), Just(vec![0xff; 4])];
    prop::collection::vec((place, bytes), 1..3)
}

fn inflict(damage: &Damage, file: &mut Vec<u8>) {
    for (place, bytes) in damage {
        let at = (file.len() as f64 * place) as usize;
        file[at..].iter_mut().zip(bytes).for_each(|(byte, new)| *byte = *new);
        if bytes.is_empty() {
            file.truncate(at);
        }
    }
}

/// Changes the index inside its compression.
fn edit_body(index: &mut Vec<u8>, change: impl FnOnce(&mut Vec<u8>)) {
    let mut body = zstd::decode_all(&index.split_off(84)[..]).unwrap();
    change(&mut body);
    index.extend(zstd::bulk::compress(&body, 1).unwrap());
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn a_delta_write_equals_the_image_for_any_content_of_the_slots(
        [image, old, other, idle] in [(); 4].map(|()| disk().prop_map(Disk)),
        runs_old: bool,
        mood in prop_oneof![3 => Just(Mood::Fine), 1 => Just(Mood::IgnoresRanges)],
    ) {
        block_on(async {
            let site = Site::new(&image.0, &[&old.0]).await;
            site.set_running(if runs_old { &old.0 } else { &other.0 });
            site.set_idle(&idle.0);
            site.server.set(mood);
            site.assert_stages().await;
        });
    }

    #[test]
    fn an_index_that_was_damaged_on_its_way_is_refused_before_any_write(damage in damage()) {
        block_on(async {
            let site = Site::new(&file(1, 40), &[&rebuilt(&file(1, 40))]).await;
            let index = &site.packed.index;
            if site.edit(&index.name, |bytes| inflict(&damage, bytes)) != index.checksum {
                let error = site.stage().await.unwrap_err().to_string();
                let causes = ["the index has the checksum", "the index is another kind"];
                assert!(causes.iter().any(|cause| error.starts_with(cause)), "{error}");
                assert!(!site.hook_ran.get());
            }
        });
    }

    #[test]
    fn an_index_that_was_published_damaged_gives_the_image_or_no_file_system(damage in damage()) {
        block_on(async {
            let (old, new) = versions();
            let mut site = Site::new(&new, &[&old]).await;
            site.republish_index(|index| edit_body(index, |body| inflict(&damage, body)));
            let staged = site.stage().await;
            assert!(site.idle().starts_with(if staged.is_ok() { &new } else { &[0; HEAD] }));
        });
    }

    #[test]
    fn a_damaged_patch_never_spoils_the_image(damage in damage(), is_vouched_for: bool) {
        block_on(async {
            let (old, new) = versions();
            let mut site = Site::new(&new, &[&old]).await;
            let [table, segment, _] = site.skippable().try_into().unwrap();
            let mut sums = Vec::new();
            site.edit(&site.packed.image.name, |file| {
                sums.push(sha256(&file[table.clone()]));
                let mut bytes = file[segment.clone()].to_vec();
                inflict(&damage, &mut bytes);
                bytes.resize(segment.len(), 0);
                file[segment].copy_from_slice(&bytes);
                if is_vouched_for {
                    // The table ends with the checksum of its one segment.
                    file[table.end - 32..table.end].copy_from_slice(sha256(&bytes).as_bytes());
                }
                sums.push(sha256(&file[table]));
            });
            site.republish_index(|index| edit_body(index, |body| {
                let at = body.windows(32).position(|bytes| bytes == sums[0].as_bytes()).unwrap();
                body[at..at + 32].copy_from_slice(sums[1].as_bytes());
            }));
            site.assert_stages().await;
            assert_eq!(site.cost().patches as u64 + 16, site.packed.patches[0].unwrap());
        });
    }
}
