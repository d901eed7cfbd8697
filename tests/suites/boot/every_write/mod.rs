//! The power fails after each write of the shipped agent, and in the middle of each.
//!
//! The agent runs once, under strace. Every disk that a cut could have left is then put together
//! from its writes, and read with the bootloader's own tool.

mod trace;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Node;
use osupgrade_testbed::process::Process;
use osupgrade_testbed::tools::run;
use osupgrade_testbed::vm::{self, NODE, tool};
use osupgrade_testbed::{Bed, Image, json, wait_until};

use crate::interop::{mkenvimage, variables};
use trace::{Call, Disk};

const FILES: [&str; 3] = ["A", "B", "env"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    /// With other variables that reach into the block's second sector.
    Grub,
    UbootRedundant,
    UbootSingle,
}

#[tokio::test]
async fn no_cut_leaves_grub_without_a_whole_system() {
    cut_everywhere(Layout::Grub).await;
}

#[tokio::test]
async fn no_cut_leaves_a_redundant_u_boot_without_a_whole_system() {
    cut_everywhere(Layout::UbootRedundant).await;
}

#[tokio::test]
async fn no_cut_leaves_a_single_u_boot_environment_without_a_whole_system() {
    cut_everywhere(Layout::UbootSingle).await;
}

/// One upgrade that is confirmed, a switch back, and an upgrade that is abandoned. Both upgrades
/// overwrite a bootable slot.
async fn cut_everywhere(layout: Layout) {
    let bed = Bed::new().await;
    let images =
        [Image::new("v0.9.0"), Image::new("v1.0.0"), Image::new("v2.0.0"), Image::new("v3.0.0")];
    let mut board = Board::new(&bed, layout, &images).await;

    vm::request(&bed, &bed.images().publish(&images[2]), "").await;
    board.boot("A", "v1.0.0", board.reboot_asked()).await;
    board
        .boot("B", "v2.0.0", async { assert_eq!(vm::outcome(&bed).await["phase"], "completed") })
        .await;

    let slots = |board: &Board| ["A", "B"].map(|slot| board.disk().remove(slot));
    let before = slots(&board);
    board.is_switching = true;
    vm::switch_to(&bed, "v1.0.0", "").await;
    board.boot("B", "v2.0.0", board.reboot_asked()).await;
    board
        .boot("A", "v1.0.0", async { assert_eq!(vm::outcome(&bed).await["reason"], "Upgraded") })
        .await;
    assert!(slots(&board) == before, "the switch wrote a slot");
    board.is_switching = false;

    vm::request(&bed, &bed.images().publish(&images[3]), "").await;
    board.boot("A", "v1.0.0", board.reboot_asked()).await;
    board.boot("B", "v2.9.0", board.reboot_asked()).await;
    board
        .boot("A", "v1.0.0", async { assert_eq!(vm::outcome(&bed).await["reason"], "RolledBack") })
        .await;

    let Tally { writes, disks, lost } = board.tally;
    eprintln!("{layout:?}: {writes} writes, {disks} disks after a cut, {lost} with no variables");
    assert!(writes >= 10 && disks > writes);
    assert!(lost == 0 || layout == Layout::UbootSingle);
}

#[derive(Default)]
struct Tally {
    writes: usize,
    disks: usize,
    lost: usize,
}

struct Board<'a> {
    bed: &'a Bed,
    layout: Layout,
    root: PathBuf,
    whole: Vec<Vec<u8>>,
    boots: usize,
    /// No cut in a slot switch may cost the node the slot that it came from.
    is_switching: bool,
    /// What [`Self::choices`] has found, by environment.
    known: HashMap<Vec<u8>, Option<Vec<String>>>,
    tally: Tally,
}

impl<'a> Board<'a> {
    /// Slot a runs the second image, and slot b still has the first.
    async fn new(bed: &'a Bed, layout: Layout, images: &[Image]) -> Self {
        let whole: Vec<_> = images.iter().map(|image| image.bytes().to_vec()).collect();
        let root = bed.directory().canonicalize().unwrap();
        let board = Self {
            bed,
            layout,
            root,
            whole,
            boots: 0,
            is_switching: false,
            known: HashMap::new(),
            tally: Tally::default(),
        };
        let others =
            format!("options={}\n", "x".repeat(if layout == Layout::Grub { 400 } else { 1500 }));
        let uboot = format!("{others}BOOT_ORDER=A B\nBOOT_A_LEFT=3\nBOOT_B_LEFT=3\n");
        let (env, places) = match layout {
            Layout::Grub => {
                let block = format!(
                    "# GRUB Environment Block\nORDER=A B\nA_OK=1\nA_TRY=0\nB_OK=1\nB_TRY=0\n{others}"
                );
                (format!("{block:#<1024}").into_bytes(), "")
            }
            Layout::UbootRedundant => {
                (mkenvimage(&["-r"], &uboot).repeat(2), "env 0 0x4000\nenv 0x4000 0x4000\n")
            }
            Layout::UbootSingle => {
                ([mkenvimage(&[], &uboot), vec![0; 512]].concat(), "env 0 0x4000\n")
            }
        };
        let bootloader = match layout {
            Layout::Grub => json!({"grub": {"env": "/env"}}),
            _ => json!({"uboot": {"config": "/fw_env.config"}}),
        };
        let config = json!({
            "hostRoot": board.root,
            "slots": {"a": {"root": "/A"}, "b": {"root": "/B"}},
            "bootloader": bootloader,
            "acceptHazards": (layout == Layout::UbootSingle).then_some(["SingleEnvironmentCopy"]),
            "rebootCommand": ["/bin/sh", "-c", ": >\"$HOST_ROOT/reboot\""],
        });
        board.write("A", &board.whole[1]);
        board.write("B", &board.whole[0]);
        board.write("env", env);
        board.write("fw_env.config", places);
        board.write("cut/fw_env.config", places);
        board.write("agent.yaml", config.to_string());
        board.write("kubeconfig", vm::enrol(bed, None).await);
        board
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn disk(&self) -> Disk {
        FILES.map(|name| (name.to_owned(), fs::read(self.root.join(name)).unwrap())).into()
    }

    fn reboot_asked(&self) -> impl Future<Output = ()> + use<> {
        let request = self.root.join("reboot");
        async move { wait_until("a reboot", async || fs::remove_file(&request).is_ok()).await }
    }

    /// Runs the agent on one boot until `end`, and checks every cut of what it wrote.
    async fn boot(&mut self, slot: &str, version: &str, end: impl Future<Output = ()>) {
        assert_eq!(self.choices(&self.disk()).unwrap()[0], slot);
        self.spend_try(slot);
        self.boots += 1;
        let boot_id = format!("boot-{}", self.boots);
        self.write("proc/sys/kernel/random/boot_id", &boot_id);
        self.write("proc/cmdline", format!("rauc.slot={slot}"));
        self.write("proc/uptime", "10.0 0.0");
        self.write("etc/os-release", format!("IMAGE_VERSION={version}"));
        self.bed.patch_status::<Node>(NODE, json!({"nodeInfo": {"bootID": boot_id}})).await;

        let (start, log) = (self.disk(), self.root.join("trace"));
        let mut agent = trace::strace(&log, FILES.iter().map(|name| self.root.join(name)));
        agent.arg(self.bed.binary("osupgrade-agent").await).current_dir(&self.root);
        agent.args(["run", "--node-name", NODE, "--config=agent.yaml", "--listen=127.0.0.1:0"]);
        agent.env("KUBECONFIG", "kubeconfig").env("NO_PROXY", "127.0.0.1");
        let agent = Process::spawn(agent, &self.root.join("log")).unwrap();
        end.await;
        drop(agent);

        let calls = trace::parse(&fs::read_to_string(log).unwrap());
        assert!(trace::replay(&start, &calls) == self.disk(), "the trace missed a write");
        for count in 0..=calls.len() {
            for (disk, torn) in trace::after_cut(&start, &calls[..count]) {
                assert!(disk[slot] == start[slot], "the running slot was written");
                self.check(&disk, torn, &format!("{boot_id}, call {count}, torn: {torn}"));
            }
        }
        self.tally.writes += calls.iter().filter(|call| matches!(call, Call::Write { .. })).count();
    }

    fn check(&mut self, disk: &Disk, torn: bool, cut: &str) {
        let choices = self.choices(disk);
        let whole = |slot: &str| self.whole.contains(&disk[slot]);
        // With no variables, the scripts take whichever slot has a file system.
        let loadable =
            ["A", "B"].into_iter().filter(|slot| disk[*slot][1080..1082] == [0x53, 0xef]);
        if choices.is_none() || !torn {
            assert!(
                loadable.clone().all(whole) && loadable.count() > 0,
                "{cut}: half a file system"
            );
        }
        if let Some(choices) = &choices {
            assert!(!choices.is_empty(), "{cut}: no slot is bootable");
            assert!(!self.is_switching || choices.contains(&"B".into()), "{cut}: no fallback");
            assert!(
                choices.iter().all(|slot| whole(slot)),
                "{cut}: one of {choices:?} is not whole"
            );
        }
        self.tally.disks += 1;
        self.tally.lost += usize::from(choices.is_none());
    }

    /// The slots that the bootloader would try, in order; `None` if its variables are lost.
    fn choices(&mut self, disk: &Disk) -> Option<Vec<String>> {
        if let Some(known) = self.known.get(&disk["env"]) {
            return known.clone();
        }
        self.write("cut/env", &disk["env"]);
        let (program, args, order) = match self.layout {
            Layout::Grub => ("grub-editenv", ["env", "list"], "ORDER"),
            _ => ("fw_printenv", ["-c", "fw_env.config"], "BOOT_ORDER"),
        };
        let listing =
            run(tool(program).args(args).current_dir(self.root.join("cut"))).unwrap_or_default();
        let variables = variables(&listing);
        assert!(
            listing.is_empty() || variables["options"].len() >= 400,
            "another variable is lost"
        );
        let is = |name: String, value| variables.get(name.as_str()) == Some(&value);
        let bootable = |slot: &&str| match self.layout {
            Layout::Grub => is(format!("{slot}_OK"), "1") && is(format!("{slot}_TRY"), "0"),
            _ => !is(format!("BOOT_{slot}_LEFT"), "0"),
        };
        let choices = variables
            .get(order)
            .map(|order| order.split(' ').filter(bootable).map(String::from).collect());
        self.known.insert(disk["env"].clone(), choices.clone());
        choices
    }

    /// The boot script's part, on a trial.
    fn spend_try(&self, slot: &str) {
        let (list, spend) = match self.layout {
            Layout::Grub => ("grub-editenv env list", format!("grub-editenv env set {slot}_TRY=1")),
            _ => (
                "fw_printenv -c fw_env.config",
                format!("fw_setenv -c fw_env.config BOOT_{slot}_LEFT 0"),
            ),
        };
        let script = format!("if {list} | grep -qx OSUPGRADE_STATE=trial; then {spend}; fi");
        run(tool("sh").args(["-ec", &script]).current_dir(&self.root)).unwrap();
    }
}
