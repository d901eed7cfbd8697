//! systemd-boot with mkosi's layout: two partitions and a unified kernel image in each slot, which
//! find each other by the UUIDs in the GPT.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use osupgrade_testbed::tools::{run, sha256};
use osupgrade_testbed::vm::{self, tool, unified_kernel_image};
use osupgrade_testbed::{Bed, Image, Published, json};
use serde_json::Value;

use super::board::Board;
use super::trace::Disk;

const ESP: &str = "efi/EFI/Linux";
const ENTRIES: &str = "efi/loader/entries";
const VARIABLES: &str = "sys/firmware/efi/efivars";
const ONE_SHOT: &str = "LoaderEntryOneShot-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
const USR: usize = 1 << 20;
const VERITY: usize = 256 << 10;

struct Release {
    version: &'static str,
    hash: String,
    /// The name of each partition's part, its UUID and its content.
    partitions: [(&'static str, String, Vec<u8>); 2],
    uki: Vec<u8>,
}

impl Release {
    fn new(version: &'static str) -> Self {
        let mut random = fastrand::Rng::with_seed(version.as_bytes()[1].into());
        let mut noise = |length| Vec::from_iter((0..length).map(|_| random.u8(..)));
        let hash = sha256(version.as_bytes());
        let usr = Image::new(version).size(USR as u64).bytes().to_vec();
        let partitions =
            [("usr", hash[..32].into(), usr), ("usr-verity", hash[32..].into(), noise(VERITY))];
        let uki =
            unified_kernel_image(&noise(200_000), &format!("usrhash={hash}"), version).unwrap();
        Self { version, hash, partitions, uki }
    }

    fn publish(&self, bed: &Bed) -> Published {
        let serve = |name: &str, bytes: &Vec<u8>| {
            let file = bed.images().publish_bytes(
                self.version,
                &format!("{}.{name}", self.version),
                bytes.clone(),
            );
            let part = json!({"url": file.url, "checksum": file.checksum, "size": bytes.len()});
            (file, part)
        };
        let (file, uki) = serve("uki", &self.uki);
        let mut parts = json!({"uki": uki});
        for (name, uuid, bytes) in &self.partitions {
            parts[name] = serve(name, bytes).1;
            (parts[name]["partUUID"], parts[name]["partLabel"]) =
                (json!(uuid), json!(self.version));
        }
        file.with_entry(json!({"version": self.version, "parts": parts}))
    }
}

/// An upgrade that is confirmed, a switch back, and an upgrade that is abandoned.
#[tokio::test]
async fn no_cut_leaves_systemd_boot_without_a_whole_system() {
    let bed = Bed::new().await;
    let releases = ["v1", "v2", "v3"].map(Release::new);
    let mut machine = Machine::new(&bed, &releases).await;
    let ends = async |reason| assert_eq!(vm::outcome(&bed).await["reason"], reason);

    vm::request(&bed, &releases[1].publish(&bed), "").await;
    machine.boot("v1", "v1", &["v1"], machine.board.reboot_asked()).await;
    machine.boot("v2", "v2", &["v1", "v2"], ends("Upgraded")).await;

    vm::switch_to(&bed, "v1", "").await;
    machine.boot("v2", "v2", &["v2"], machine.board.reboot_asked()).await;
    machine.boot("v1", "v1", &["v1", "v2"], ends("Upgraded")).await;

    vm::request(&bed, &releases[2].publish(&bed), "").await;
    machine.boot("v1", "v1", &["v1"], machine.board.reboot_asked()).await;
    machine.boot("v3", "v2.9", &["v1"], machine.board.reboot_asked()).await;
    machine.boot("v1", "v1", &["v1"], ends("RolledBack")).await;

    let Board { writes, disks, .. } = machine.board;
    let tables = machine.loader.tables.len();
    eprintln!(
        "systemd-boot: {writes} writes, {disks} disks after a cut, {tables} partition tables"
    );
    assert!(disks > 4000 && tables > 15);
}

/// An image that would not find its partitions, or would find those of the running slot.
#[tokio::test]
async fn a_release_whose_uuids_are_missing_or_taken_is_never_armed() {
    let bed = Bed::new().await;
    let releases = ["v1", "v2"].map(Release::new);
    let mut machine = Machine::new(&bed, &releases).await;
    let published = releases[1].publish(&bed);
    for (uuid, phase, reason, says) in [
        (
            json!(releases[0].hash[32..]),
            "rejected",
            "LayoutMismatch",
            "which partition 2 has already",
        ),
        (
            json!(null),
            "failed",
            "ImageFormatUnsupported",
            "does not lead to that slot's partitions",
        ),
    ] {
        let mut entry = published.entry();
        entry["parts"]["usr-verity"]["partUUID"] = uuid;
        vm::request(&bed, &published.clone().with_entry(entry), "").await;
        let ends = async { crate::assert_ended(&vm::outcome(&bed).await, phase, reason, &[says]) };
        machine.boot("v1", "v1", &["v1"], ends).await;
    }
}

struct Machine<'a> {
    board: Board<'a>,
    loader: Loader<'a>,
}

impl<'a> Machine<'a> {
    /// Slot a has the first release, and slot b is empty.
    async fn new(bed: &'a Bed, releases: &'a [Release]) -> Self {
        let slot = |first: u32| json!({"usr": {"disk": "/sda", "partition": first}, "usr-verity": {"disk": "/sda", "partition": first + 1}});
        let config =
            json!({"slots": {"a": slot(1), "b": slot(3)}, "bootloader": {"systemdBoot": {}}});
        let names = ["a", "b"].into_iter().flat_map(|slot| {
            [".efi", "+0.efi", ".uki"].map(|end| format!("osupgrade-{slot}{end}"))
        });
        let traced = (names.chain(["os_1.efi", "osupgrade.marker"].map(String::from)))
            .map(|name| format!("{ESP}/{name}"))
            .chain(["sda", "sda1", "sda2", "sda3", "sda4", ESP, ENTRIES].map(String::from))
            .chain(
                ["a-trial+0", "a-trial+0-1", "b-trial+0", "b-trial+0-1"]
                    .map(|name| format!("{ENTRIES}/osupgrade-{name}.conf")),
            )
            .chain([format!("{VARIABLES}/{ONE_SHOT}")]);
        let board = Board::new(bed, config, traced.collect()).await;

        let mut table = String::from("label: gpt\nfirst-lba: 34\n");
        for (index, (_, uuid, bytes)) in releases[0].partitions.iter().enumerate() {
            let uuid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &uuid[digits]).join("-");
            table +=
                &format!("sda{}: size={}, name=v1, uuid={uuid}\n", index + 1, bytes.len() / 512);
            board.write(&format!("sda{}", index + 1), bytes);
            board.write(&format!("sda{}", index + 3), vec![0; bytes.len()]);
        }
        table += &format!(
            "sda3: size={}, name=_empty\nsda4: size={}, name=_empty\n",
            USR / 512,
            VERITY / 512
        );
        board.write("table", table);
        board.write("sda", vec![0; 3 << 20]);
        run(tool("sh")
            .args(["-c", "sfdisk -q --no-tell-kernel sda <table"])
            .current_dir(&board.root))
        .unwrap();
        board.write(&format!("{ESP}/os_1.efi"), &releases[0].uki);
        let info =
            Vec::from_iter("\u{6}\0systemd-boot 257".encode_utf16().flat_map(u16::to_le_bytes));
        board.write(&format!("{VARIABLES}/{}", ONE_SHOT.replace("EntryOneShot", "Info")), info);
        let loader = Loader { releases, scratch: board.root.join("cut"), tables: HashMap::new() };
        Self { board, loader }
    }

    /// Does the loader's part, which must start `version`. After any cut, a boot with no one-shot
    /// variable must start one of `proven`.
    async fn boot(
        &mut self,
        version: &str,
        reports: &str,
        proven: &[&str],
        end: impl Future<Output = ()>,
    ) {
        let Self { board, loader } = self;
        let disk = board.disk();
        let (name, release) = loader.menu(&disk, true, "at power-on").swap_remove(0);
        assert_eq!(release.version, version);
        if fs::remove_file(board.root.join(VARIABLES).join(ONE_SHOT)).is_ok() {
            let entries = board.root.join(ENTRIES);
            fs::rename(entries.join(&name), entries.join(name.replace("+0", "+0-1"))).unwrap();
        }
        let check = |disk: &Disk, _, cut: &str| {
            let (name, first) = loader.menu(disk, false, cut).swap_remove(0);
            assert!(proven.contains(&first.version), "{cut}: {name} boots unasked");
        };
        board.boot(&format!("usrhash={}", release.hash), reports, end, check).await;
    }
}

struct Loader<'a> {
    releases: &'a [Release],
    scratch: PathBuf,
    /// What sfdisk has read, by the sectors of both tables.
    tables: HashMap<Vec<u8>, Vec<Value>>,
}

impl<'a> Loader<'a> {
    /// The entries in systemd-boot's order. There is one at least, and each leads to a whole system.
    fn menu(&mut self, disk: &Disk, heeds_one_shot: bool, cut: &str) -> Vec<(String, &'a Release)> {
        let (releases, partitions) = (self.releases, self.partitions(&disk["sda"], cut));
        let content = |partition: &Value| {
            &**disk[&format!("sda{}", &partition["node"].as_str().unwrap()[3..])]
        };
        for partition in partitions.iter().filter(|partition| partition["name"] != "_empty") {
            let release =
                releases.iter().find(|release| partition["name"] == release.version).unwrap();
            let is_whole = release.partitions.iter().any(|(.., bytes)| bytes == content(partition));
            assert!(is_whole, "{cut}: {partition} is labelled, and not whole");
        }
        let entry = |(name, bytes): (&String, &Rc<Vec<u8>>)| {
            let release = releases.iter().find(|release| release.uki == **bytes);
            let release = release.unwrap_or_else(|| panic!("{cut}: {name} is not whole"));
            for (part, uuid, bytes) in &release.partitions {
                let has_it = |p: &&Value| {
                    p["uuid"].as_str().unwrap().replace('-', "").eq_ignore_ascii_case(uuid)
                };
                let found = Vec::from_iter(partitions.iter().filter(has_it).map(content));
                assert!(found == [bytes], "{cut}: {name} does not find its {part}");
            }
            (name.clone(), release)
        };
        let file_of = |name: &String| match &name[name.rfind('.')?..] {
            ".efi" => disk.get(name),
            ".conf" => {
                let mut lines = str::from_utf8(&disk[name]).unwrap().lines();
                disk.get(lines.find_map(|line| line.strip_prefix("efi /EFI/Linux/"))?)
            }
            _ => None,
        };
        let mut menu =
            Vec::from_iter(disk.keys().filter_map(|name| Some(entry((name, file_of(name)?)))));
        assert!(!menu.is_empty(), "{cut}: there is no entry");
        let one_shot = disk.get(ONE_SHOT).filter(|_| heeds_one_shot);
        let prefix =
            one_shot.map(|value| String::from_utf8_lossy(&value[4..]).replace(['\0', '*'], ""));
        menu.sort_by_key(|(name, release)| {
            let is_named = prefix.as_ref().is_some_and(|prefix| name.starts_with(prefix));
            (!is_named, name.contains("+0"), std::cmp::Reverse(release.version))
        });
        menu
    }

    /// Linux reads only the primary table, so that one must be valid.
    fn partitions(&mut self, disk: &[u8], cut: &str) -> &Vec<Value> {
        let sectors = [&disk[..34 * 512], &disk[disk.len() - 33 * 512..]].concat();
        self.tables.entry(sectors).or_insert_with(|| {
            fs::create_dir_all(&self.scratch).unwrap();
            fs::write(self.scratch.join("sda"), disk).unwrap();
            let read = tool("sfdisk")
                .args(["--json", "sda"])
                .env("LC_ALL", "C")
                .current_dir(&self.scratch)
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&read.stderr);
            assert!(
                read.status.success() && !said.contains("primary GPT table is corrupt"),
                "{cut}: {said}"
            );
            let table: Value = serde_json::from_slice(&read.stdout).unwrap();
            table["partitiontable"]["partitions"].as_array().unwrap().clone()
        })
    }
}
