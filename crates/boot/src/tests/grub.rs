use std::fs;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use serde_json::json;

use super::{Scratch, abandon, assert_says, attempt, old_boot, seeded, trial_boot};
use crate::{BootChange, Bootloader, Slot, SlotState, TrialOutcome};

const ENV: &str = "boot/grub/grubenv";
const FACTORY: &str = "ORDER=A B\nA_OK=1\nA_TRY=0\nB_OK=0\nB_TRY=0\n";

fn block(lines: &str) -> Vec<u8> {
    format!("{:#<1024}", format!("# GRUB Environment Block\n{lines}")).into_bytes()
}

fn grub(content: Vec<u8>) -> (Scratch, Bootloader) {
    let scratch = Scratch::new();
    scratch.write(ENV, content);
    let loader = scratch.bootloader(json!({"grub": {}}));
    (scratch, loader)
}

#[test]
fn arming_is_one_write_in_place_that_keeps_other_variables() {
    let others = "# a comment\nkernelopts=a\\\\b\\\nB_OK=7\n";
    let (scratch, loader) = grub(block(&format!("{others}{}", FACTORY.replace("A B", "A B R"))));
    let inode = fs::metadata(scratch.path(ENV)).unwrap().ino();

    let armed = scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();

    let ours = "ORDER=B A R\nA_OK=1\nA_TRY=0\nB_OK=1\nB_TRY=0\nOSUPGRADE_SLOT=B\n\
                OSUPGRADE_STATE=trial\nOSUPGRADE_ATTEMPT=attempt-1\nOSUPGRADE_BOOT_ID=boot-1\n";
    assert_eq!(scratch.read(ENV), block(&format!("{ours}{others}")));
    assert_eq!(fs::metadata(scratch.path(ENV)).unwrap().ino(), inode);
    assert_eq!(loader.state(), Ok(armed));
}

#[test]
fn an_ordinary_boot_is_marked_good_only_if_the_script_spent_a_try() {
    let untouched = block(&format!("saved_entry=0\n{FACTORY}"));
    let (scratch, loader) = grub(untouched.clone());
    scratch.apply(&loader, &old_boot(), BootChange::MarkGood).unwrap();
    assert_eq!(scratch.read(ENV), untouched);

    scratch.write(ENV, block(&FACTORY.replace("A_TRY=0", "A_TRY=1")));
    assert_eq!(loader.state().unwrap().slots.a, SlotState::TriesExhausted);
    scratch.apply(&loader, &old_boot(), BootChange::MarkGood).unwrap();
    assert_eq!(scratch.read(ENV), block(FACTORY));
}

#[test]
fn other_boot_names_are_refused_untouched_until_they_are_configured() {
    let factory =
        "ORDER=system0 system1\nsystem0_OK=1\nsystem0_TRY=0\nsystem1_OK=0\nsystem1_TRY=0\n";
    let (scratch, _) = grub(block(factory));
    let arm = |names| {
        let loader = scratch.bootloader_with_names(json!({"grub": {}}), names);
        scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()))
    };
    for names in [["A", "B"], ["system0", "sytem1"], ["System0", "System1"]] {
        assert_says(arm(names), &["ORDER=system0 system1", "slots.a.bootName"]);
        assert_eq!(scratch.read(ENV), block(factory));
    }

    arm(["system0", "system1"]).unwrap();

    let armed = "ORDER=system1 system0\nsystem0_OK=1\nsystem0_TRY=0\nsystem1_OK=1\nsystem1_TRY=0\n\
                 OSUPGRADE_SLOT=B\n";
    assert!(String::from_utf8(scratch.read(ENV)).unwrap().contains(armed));
}

#[test]
fn the_other_slots_count_of_tries_is_left_alone() {
    for ok in [0, 1] {
        let counts = |a| format!("ORDER=B A\nA_OK=1\nA_TRY={a}\nB_OK={ok}\nB_TRY=3\n");
        let (scratch, loader) = grub(block(&counts(2)));
        scratch.apply(&loader, &old_boot(), BootChange::MarkGood).unwrap();
        assert_eq!(scratch.read(ENV), block(&counts(0)));
    }
}

#[test]
fn a_trial_whose_try_was_not_spent_is_a_hazard_until_it_is_cleared() {
    let (scratch, loader) = grub(block(FACTORY));
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    scratch.apply(&loader, &trial_boot(), BootChange::Confirm(attempt())).unwrap();
    assert_eq!(scratch.obstacles(json!({"grub": {}}))[0].0, "NoFallback");

    scratch.apply(&loader, &trial_boot(), BootChange::ClearNoFallback).unwrap();
    assert_eq!(scratch.obstacles(json!({"grub": {}})), []);
}

#[test]
fn beside_long_variables_an_upgrade_changes_the_first_sector_alone() {
    let (scratch, loader) = grub(block(&format!("{FACTORY}opts={}\n", "x".repeat(460))));
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    let second_sector = scratch.read(ENV).split_off(512);
    assert!(second_sector.starts_with(b"\nopts="));

    scratch.apply(&loader, &trial_boot(), abandon(&"why ".repeat(99))).unwrap();
    assert_eq!(scratch.read(ENV)[512..], second_sector);
}

#[test]
fn a_cut_while_other_variables_move_is_made_up_for_by_the_next_write() {
    let old = block(&format!("{FACTORY}opts={}\n", "x".repeat(400)));
    let (scratch, loader) = grub(old.clone());
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    let new = scratch.read(ENV);

    scratch.write(ENV, [&old[..512], &new[512..]].concat());
    assert_eq!(loader.state().unwrap().next(), Some(Slot::A));
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    assert_eq!(scratch.read(ENV), new);
}

#[test]
fn a_trial_that_could_start_can_always_be_abandoned() {
    let mut refused = 0;
    for filler in (780..840).step_by(3) {
        let before = block(&format!("{FACTORY}opts={}\n", "x".repeat(filler)));
        let (scratch, loader) = grub(before.clone());
        let armed = scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()));
        if armed.is_err() {
            assert_says(armed, &["/boot/grub/grubenv is full"]);
            assert_eq!(scratch.read(ENV), before);
            refused += 1;
            continue;
        }
        scratch.apply(&loader, &trial_boot(), abandon(&"why ".repeat(99))).unwrap();
        let outcome = loader.state().unwrap().marker.unwrap().outcome;
        assert!(matches!(outcome, TrialOutcome::Abandoned { .. }));
    }
    assert!((1..20).contains(&refused), "{refused} of 20 were refused");
}

#[test]
fn a_block_that_no_script_of_ours_could_use_is_left_alone() {
    let cut = block(FACTORY)[..40].to_vec();
    for (content, says) in [
        (Vec::new(), "grub-editenv create"),
        (cut, "cut off"),
        (block("saved_entry=0\n"), "no A/B boot script"),
    ] {
        let (scratch, loader) = grub(content.clone());
        assert_says(scratch.apply(&loader, &old_boot(), BootChange::MarkGood), &[ENV, says]);
        assert_eq!(scratch.read(ENV), content);
    }
}

#[test]
fn after_lost_variables_only_the_slot_that_booted_becomes_good() {
    let (scratch, loader) = grub(block("B_OK=1\nB_TRY=1\n"));
    scratch.apply(&loader, &trial_boot(), BootChange::MarkGood).unwrap();
    let state = loader.state().unwrap();
    assert_eq!((state.next(), state.slots.a), (Some(Slot::B), SlotState::Disabled));
}

#[test]
fn a_block_where_grub_cannot_save_is_reported() {
    let (scratch, loader) = grub(block(FACTORY));
    scratch.write("sys/dev/block/253:0/dm/name", "vg-boot");
    let mount = |line: &str| {
        scratch.write("proc/1/mountinfo", format!("1 0 8:2 / / ro - ext4 /dev/sda2 ro\n{line}"));
        loader.inspect()
    };
    assert_eq!(mount("2 1 8:1 / /boot rw - vfat /dev/sda1 rw"), Ok(vec![]));
    assert_says(mount("2 1 253:0 / /boot rw - ext4 /dev/mapper/vg-boot rw"), &[ENV, "LVM"]);
    assert_says(mount("2 1 0:31 / /boot rw shared:1 - btrfs /dev/sda1 rw"), &[ENV, "btrfs"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_damaged_block_is_refused_untouched_or_made_sound(
        damage in prop::collection::vec((20..120usize, prop_oneof![any::<u8>(), Just(b'\n'), Just(b'\\')]), 1..6),
        length in prop_oneof![4 => Just(1024), 1 => 0..1024usize],
    ) {
        let mut content = block(&format!("opts=quiet\n{FACTORY}"));
        damage.into_iter().for_each(|(at, byte)| content[at] = byte);
        content.truncate(length);
        let (scratch, loader) = grub(content.clone());
        match scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())) {
            Ok(state) => prop_assert_eq!(loader.state(), Ok(state)),
            Err(_) => prop_assert_eq!(scratch.read(ENV), content),
        }
        prop_assert_eq!(scratch.read(ENV).len(), length);
    }
}
