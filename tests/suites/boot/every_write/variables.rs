//! GRUB and U-Boot, which keep their state in variables.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use osupgrade_testbed::tools::run;
use osupgrade_testbed::vm::{self, tool};
use osupgrade_testbed::{Bed, Image, json};

use super::board::Board;
use super::trace::Disk;
use crate::interop::{mkenvimage, variables};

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

/// One upgrade that is confirmed, a switch back, an upgrade that is abandoned, and its retry. The
/// first two upgrades overwrite a bootable slot, and the retry a disabled one.
async fn cut_everywhere(layout: Layout) {
    let bed = Bed::new().await;
    let images =
        [Image::new("v0.9.0"), Image::new("v1.0.0"), Image::new("v2.0.0"), Image::new("v3.0.0")];
    let mut machine = Machine::new(&bed, layout, &images).await;
    let ends = async |reason| assert_eq!(vm::outcome(&bed).await["reason"], reason);

    vm::request(&bed, &bed.images().publish(&images[2]), "").await;
    machine.boot("A", "v1.0.0", machine.board.reboot_asked()).await;
    machine.boot("B", "v2.0.0", ends("Upgraded")).await;

    let slots = |machine: &Machine| ["A", "B"].map(|slot| machine.board.disk().remove(slot));
    let before = slots(&machine);
    machine.loader.is_switching = true;
    vm::switch_to(&bed, "v1.0.0", "").await;
    machine.boot("B", "v2.0.0", machine.board.reboot_asked()).await;
    machine.boot("A", "v1.0.0", ends("Upgraded")).await;
    assert!(slots(&machine) == before, "the switch wrote a slot");
    machine.loader.is_switching = false;

    vm::request(&bed, &bed.images().publish(&images[3]), "").await;
    machine.boot("A", "v1.0.0", machine.board.reboot_asked()).await;
    machine.boot("B", "v2.9.0", machine.board.reboot_asked()).await;
    machine.boot("A", "v1.0.0", ends("RolledBack")).await;

    vm::request(&bed, &bed.images().publish(&images[3]), "again").await;
    machine.boot("A", "v1.0.0", machine.board.reboot_asked()).await;
    machine.boot("B", "v3.0.0", ends("Upgraded")).await;

    let (Board { writes, disks, .. }, lost) = (machine.board, machine.loader.lost);
    eprintln!("{layout:?}: {writes} writes, {disks} disks after a cut, {lost} with no variables");
    assert!(writes >= 10 && disks > 2000);
    assert!(lost == 0 || layout == Layout::UbootSingle);
}

struct Machine<'a> {
    board: Board<'a>,
    loader: Loader,
}

struct Loader {
    layout: Layout,
    root: PathBuf,
    whole: Vec<Vec<u8>>,
    /// No cut in a slot switch may cost the node the slot that it came from.
    is_switching: bool,
    /// What [`Self::choices`] has found, by environment.
    known: HashMap<Vec<u8>, Option<Vec<String>>>,
    /// How many disks had lost their variables.
    lost: usize,
}

impl<'a> Machine<'a> {
    /// Slot a runs the second image, and slot b still has the first.
    async fn new(bed: &'a Bed, layout: Layout, images: &[Image]) -> Self {
        let whole: Vec<_> = images.iter().map(|image| image.bytes().to_vec()).collect();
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
            "slots": {"a": {"root": "/A"}, "b": {"root": "/B"}},
            "bootloader": bootloader,
            "acceptHazards": (layout == Layout::UbootSingle).then_some(["SingleEnvironmentCopy"]),
        });
        let board = Board::new(bed, config, ["A", "B", "env"].map(String::from).into()).await;
        board.write("A", &whole[1]);
        board.write("B", &whole[0]);
        board.write("env", env);
        board.write("fw_env.config", places);
        board.write("cut/fw_env.config", places);
        let (root, known) = (board.root.clone(), HashMap::new());
        Self { board, loader: Loader { layout, root, whole, is_switching: false, known, lost: 0 } }
    }

    /// Runs the agent on one boot until `end`, and checks every cut of what it wrote.
    async fn boot(&mut self, slot: &str, version: &str, end: impl Future<Output = ()>) {
        let Self { board, loader } = self;
        let start = board.disk();
        assert_eq!(loader.choices(&start).unwrap()[0], slot);
        loader.spend_try(slot);
        let check = |disk: &Disk, torn, cut: &str| {
            assert!(disk[slot] == start[slot], "the running slot was written");
            loader.check(disk, torn, cut);
        };
        board.boot(&format!("rauc.slot={slot}"), version, end, check).await;
    }
}

impl Loader {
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
        self.lost += usize::from(choices.is_none());
    }

    /// The slots that the bootloader would try, in order; `None` if its variables are lost.
    fn choices(&mut self, disk: &Disk) -> Option<Vec<String>> {
        if let Some(known) = self.known.get(&*disk["env"]) {
            return known.clone();
        }
        fs::write(self.root.join("cut/env"), &*disk["env"]).unwrap();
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
        self.known.insert(disk["env"].to_vec(), choices.clone());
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
