use proptest::prelude::*;
use serde_json::json;

use super::{Scratch, abandon, assert_says, attempt, old_boot, seeded, trial_boot};
use crate::{Boot, BootChange, Bootloader, Severity, Slot, SlotState};

const SIZE: usize = 0x400;
const RAUC: &[u8] = b"BOOT_ORDER=A\0BOOT_A_LEFT=3\0BOOT_B_LEFT=0\0";
const ARMED: &[u8] = b"BOOT_ORDER=B A\0BOOT_A_LEFT=3\0BOOT_B_LEFT=1\0";
const MARKER: &[u8] =
    b"OSUPGRADE_SLOT=B\0OSUPGRADE_STATE=trial\0OSUPGRADE_ATTEMPT=attempt-1\0OSUPGRADE_BOOT_ID=boot-1\0";
const SINGLE: &str = "/dev/disk 0x200 0x400";
const REDUNDANT: &str = "/dev/disk 0x200 0x400\n/dev/disk 0x600 0x400";

fn copy(counter: Option<u8>, entries: &[&[u8]]) -> Vec<u8> {
    let mut data = [&entries.concat()[..], &[0]].concat();
    data.resize(SIZE - 4 - counter.iter().len(), 0xff);
    [&crc32fast::hash(&data).to_ne_bytes(), counter.as_slice(), &data].concat()
}

/// The copies, with a sector of something else on each side.
fn disk(copies: &[Vec<u8>]) -> Vec<u8> {
    [vec![7; 0x200], copies.concat(), vec![7; 0x200]].concat()
}

fn board(config: &str, copies: &[Vec<u8>]) -> (Scratch, Bootloader) {
    let scratch = Scratch::new();
    scratch.write("etc/fw_env.config", config);
    scratch.write("dev/disk", disk(copies));
    let loader = scratch.bootloader(json!({"uboot": {}}));
    (scratch, loader)
}

fn mender(entries: &[u8]) -> (Scratch, Bootloader) {
    let (scratch, _) = board(SINGLE, &[copy(None, &[entries])]);
    let part = |n| json!({"mender_boot_part": n, "mender_boot_part_hex": format!("{n:x}")});
    let slots = json!({"a": part(9), "b": part(10)});
    let loader =
        scratch.bootloader(json!({"uboot": {"scheme": "bootcount", "slotVariables": slots}}));
    (scratch, loader)
}

/// Does what U-Boot does with `setenv` and `saveenv`.
fn edit(scratch: &Scratch, from: &str, to: &str) {
    let entries = variables(scratch);
    assert!(entries.contains(from), "{from:?} is not in {entries:?}");
    scratch.write("dev/disk", disk(&[copy(None, &[entries.replacen(from, to, 1).as_bytes()])]));
}

fn variables(scratch: &Scratch) -> String {
    let text = String::from_utf8_lossy(&scratch.read("dev/disk")[0x204..]).into_owned();
    format!("{}\0", text.split("\0\0").next().unwrap())
}

#[test]
fn other_variables_survive_byte_for_byte() {
    let others: &[u8] = b"zeta=1\0bootcmd=run a;\n run b\0serial#=\xfe\xff=\0no-value\0";
    let (scratch, loader) = board(SINGLE, &[copy(None, &[others, RAUC])]);
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    assert_eq!(scratch.read("dev/disk"), disk(&[copy(None, &[others, ARMED, MARKER])]));
}

#[test]
fn an_environment_in_a_file_of_its_own_is_replaced_whole() {
    let (scratch, loader) = board("/boot/uboot.env 0 0x400", &[]);
    scratch.write("boot/uboot.env", copy(None, &[RAUC]));
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    assert_eq!(scratch.read("boot/uboot.env"), copy(None, &[ARMED, MARKER]));
    assert_eq!(loader.inspect().unwrap()[0].severity, Severity::Warning);
}

#[test]
fn one_copy_on_a_raw_device_is_a_hazard_and_two_are_not() {
    let (scratch, _) = board(SINGLE, &[copy(None, &[RAUC])]);
    assert_eq!(scratch.obstacles(json!({"uboot": {}}))[0].0, "SingleEnvironmentCopy");
    let (scratch, _) = board(REDUNDANT, &[copy(Some(1), &[RAUC]), copy(Some(0), &[RAUC])]);
    assert_eq!(scratch.obstacles(json!({"uboot": {}})), []);
}

#[test]
fn an_environment_inside_either_slot_is_refused() {
    for slot in ["a", "b"] {
        let (scratch, _) = board(&format!("/dev/disk 0x200 0x400\n/dev/{slot} 0x800 0x400"), &[]);
        scratch.write("dev/disk", disk(&[copy(Some(1), &[RAUC])]));
        let [(reason, message)] = &scratch.obstacles(json!({"uboot": {}}))[..] else { panic!() };
        assert_eq!(*reason, "BootloaderFailed");
        assert!(message.contains(&format!("0x400 lies inside slot {slot}")), "{message}");
    }
}

#[test]
fn the_newer_copy_is_read_and_the_other_is_written() {
    let stale: &[u8] = b"BOOT_ORDER=B\0";
    for (first, second, newer) in
        [(1, 0, 0), (1, 2, 1), (5, 5, 0), (255, 0, 1), (0, 255, 0), (255, 254, 0)]
    {
        let counters: [u8; 2] = [first, second];
        let mut copies =
            [0, 1].map(|i| copy(Some(counters[i]), &[if i == newer { RAUC } else { stale }]));
        let (scratch, loader) = board(REDUNDANT, &copies);
        let armed = scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()));

        copies[1 - newer] = copy(Some(counters[newer].wrapping_add(1)), &[ARMED, MARKER]);
        assert_eq!(scratch.read("dev/disk"), disk(&copies), "{counters:?}");
        assert_eq!(loader.state(), armed);
    }
}

#[test]
fn tries_that_ordinary_boots_spent_are_given_back() {
    let (scratch, loader) =
        board(SINGLE, &[copy(None, &[b"BOOT_ORDER=A B\0BOOT_A_LEFT=2\0BOOT_B_LEFT=a\0"])]);
    scratch.apply(&loader, &old_boot(), BootChange::MarkGood).unwrap();
    assert_eq!(variables(&scratch), "BOOT_ORDER=A B\0BOOT_A_LEFT=3\0BOOT_B_LEFT=a\0");
}

#[test]
fn the_idle_slot_gets_no_tries_back_unless_it_becomes_the_first() {
    let (scratch, loader) =
        board(SINGLE, &[copy(None, &[b"BOOT_ORDER=A B\0BOOT_A_LEFT=2\0BOOT_B_LEFT=1\0"])]);
    scratch.apply(&loader, &old_boot(), BootChange::MarkGood).unwrap();
    assert_eq!(variables(&scratch), "BOOT_ORDER=A B\0BOOT_A_LEFT=3\0BOOT_B_LEFT=1\0");
    scratch.apply(&loader, &old_boot(), BootChange::RollBack).unwrap();
    assert_eq!(variables(&scratch), "BOOT_ORDER=B A\0BOOT_A_LEFT=3\0BOOT_B_LEFT=3\0");
}

#[test]
fn other_boot_names_are_refused_untouched_until_they_are_configured() {
    let factory = "BOOT_ORDER=os0 os1\0BOOT_os0_LEFT=3\0BOOT_os1_LEFT=0\0";
    let (scratch, _) = board(SINGLE, &[copy(None, &[factory.as_bytes()])]);
    let arm = |names| {
        let loader = scratch.bootloader_with_names(json!({"uboot": {}}), names);
        scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()))
    };
    for names in [["A", "B"], ["os0", "B"]] {
        assert_says(arm(names), &["BOOT_ORDER=os0 os1", "slots.a.bootName"]);
        assert_eq!(variables(&scratch), factory);
    }
    arm(["os0", "os1"]).unwrap();
    assert!(
        variables(&scratch).starts_with("BOOT_ORDER=os1 os0\0BOOT_os0_LEFT=3\0BOOT_os1_LEFT=1")
    );
}

#[test]
fn a_write_waits_for_fw_setenv_and_keeps_what_that_has_set() {
    let (scratch, loader) = board(SINGLE, &[copy(None, &[b"serial=old\0", RAUC])]);
    let theirs = std::fs::File::create(scratch.path("var/lock/fw_printenv.lock")).unwrap();
    theirs.lock().unwrap();

    std::thread::scope(|threads| {
        let ours =
            threads.spawn(|| scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())));
        // This only gives a write that ignores the lock the time to go wrong.
        std::thread::sleep(std::time::Duration::from_millis(100));
        scratch.write("dev/disk", disk(&[copy(None, &[b"serial=new\0", RAUC])]));
        theirs.unlock().unwrap();
        ours.join().unwrap().unwrap();
    });

    assert_eq!(scratch.read("dev/disk"), disk(&[copy(None, &[b"serial=new\0", ARMED, MARKER])]));
}

#[test]
fn an_emmc_boot_area_is_written_and_left_protected() {
    let (scratch, loader) = board(REDUNDANT, &[copy(Some(1), &[RAUC]), copy(Some(0), &[RAUC])]);
    scratch.write("sys/class/block/disk/force_ro", "1\n");
    assert_eq!(loader.inspect(), Ok(vec![]));
    assert_eq!(scratch.read("sys/class/block/disk/force_ro"), b"1\n", "a check writes nothing");

    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();

    assert_eq!(loader.state().unwrap().next(), Some(Slot::B));
    assert_eq!(scratch.read("sys/class/block/disk/force_ro"), b"1");
}

#[test]
fn an_environment_file_inside_the_running_slot_is_refused() {
    let (scratch, _) = board("/boot/uboot.env 0 0x400", &[]);
    scratch.write("boot/uboot.env", copy(None, &[RAUC]));
    scratch.write("proc/1/mountinfo", "1 0 179:2 / / rw - ext4 /dev/root rw\n");
    let [(_, message)] = &scratch.obstacles(json!({"uboot": {}}))[..] else { panic!() };
    assert!(message.contains("/boot/uboot.env") && message.contains("inside a slot"), "{message}");
}

#[test]
fn nothing_is_written_when_nothing_changes() {
    let copies = [copy(Some(1), &[RAUC]), vec![0; SIZE]];
    let (scratch, loader) = board(REDUNDANT, &copies);
    scratch.apply(&loader, &old_boot(), BootChange::Disable(Slot::B)).unwrap();
    assert_eq!(scratch.read("dev/disk"), disk(&copies));
}

#[test]
fn fw_env_config_reads_as_people_write_it() {
    for config in [
        "\u{feff}# Device Offset Size\r\n\r\n/dev/disk\t0x0200\t0X400\t0x200\t2\r\n",
        "  /dev/disk 512 400 # the size is hex even so",
        "/dev/disk 01000 0x400",
        "/dev/disk -0x600 0x400",
    ] {
        let (_scratch, loader) = board(config, &[copy(None, &[RAUC])]);
        assert_eq!(loader.state().map(|state| state.next()), Ok(Some(Slot::A)), "{config:?}");
    }
}

#[test]
fn a_wrong_fw_env_config_is_named_and_nothing_is_written() {
    let copies = [copy(Some(1), &[RAUC]), copy(Some(0), &[RAUC])];
    for (config, says) in [
        ("/dev/disk 0x0 0x400", "bad CRC in /dev/disk at offset 0x0 with size 0x400"),
        ("/dev/disk 0x200 0x200", "bad CRC in /dev/disk at offset 0x200 with size 0x200"),
        ("/dev/disk 0x200 0x4000", "size 0x4000: it holds only 0xc00 bytes"),
        (SINGLE, "it is a redundant environment"),
        (
            "/dev/disk 0x200 0x400\n/dev/disk 0x600",
            "line 2: expected a device, an offset and a size",
        ),
        ("/dev/disk 0x200 0x400\n/dev/disk 0x400 0x400", "overlaps"),
        ("/dev/disk 0x200 0x400\n/dev/disk 0x600 0x200", "differ in size"),
        ("/dev/disk 1M 0x400", "line 1: the offset \"1M\""),
        ("/dev/disk 0 0xffffffffffff", "line 1: the size"),
        ("/dev/mtd1 0 0x400 0x10000", "raw flash"),
        ("/dev/ubi0:env 0 0x400", "raw flash"),
        ("uboot:\n  size: 0x400", "YAML"),
        ("# nothing", "names no device"),
    ] {
        let (scratch, loader) = board(config, &copies);
        let result = scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()));
        assert_says(result, &["/etc/fw_env.config", says]);
        assert_eq!(scratch.read("dev/disk"), disk(&copies));
    }
}

#[test]
fn a_mender_board_is_armed_and_confirmed_and_can_roll_back() {
    let (scratch, loader) = mender(b"mender_boot_part=9\0mender_boot_part_hex=9\0");
    assert_says(scratch.apply(&loader, &old_boot(), BootChange::RollBack), &["not known"]);
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    let armed = "mender_boot_part=10\0mender_boot_part_hex=a\0upgrade_available=1\0bootcount=0\0";
    assert!(variables(&scratch).starts_with(armed));

    edit(&scratch, "bootcount=0", "bootcount=1");
    scratch.apply(&loader, &trial_boot(), BootChange::MarkGood).unwrap();
    assert!(variables(&scratch).contains("upgrade_available=1\0bootcount=1"));
    scratch.apply(&loader, &trial_boot(), BootChange::Confirm(attempt())).unwrap();
    assert!(variables(&scratch).contains("hex=a\0upgrade_available=0\0bootcount=0"));
    scratch.apply(&loader, &trial_boot(), BootChange::RollBack).unwrap();
    assert!(variables(&scratch).contains("=9\0mender_boot_part_hex=9\0upgrade_available=0"));
}

#[test]
fn a_mender_board_goes_back_whether_or_not_altbootcmd_saved_its_switch() {
    for saved in [true, false] {
        let (scratch, loader) = mender(b"mender_boot_part=9\0mender_boot_part_hex=9\0");
        scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
        edit(&scratch, "bootcount=0", "bootcount=2");
        if saved {
            edit(
                &scratch,
                "10\0mender_boot_part_hex=a\0upgrade_available=1",
                "9\0mender_boot_part_hex=9\0upgrade_available=0",
            );
        }
        let boot = Boot { slot: Slot::A, id: "boot-3".into() };
        scratch.apply(&loader, &boot, BootChange::MarkGood).unwrap();
        assert_eq!(loader.state().unwrap().next(), Some(Slot::A));
        scratch.apply(&loader, &boot, abandon("")).unwrap();
        assert!(variables(&scratch).contains("hex=9\0upgrade_available=0\0bootcount=0"));
        assert_eq!(loader.state().unwrap().slots.b, SlotState::Disabled);
    }
}

#[test]
fn a_board_that_would_not_fall_back_is_reported() {
    for (entries, says) in
        [(&b"altbootcmd=run x\0"[..], "no bootlimit"), (b"bootlimit=1\0", "no altbootcmd")]
    {
        let (_scratch, loader) = mender(entries);
        assert_says(loader.inspect(), &[says]);
    }
    let (_scratch, loader) = mender(b"mender_boot_part=9\0mender_boot_part_hex=a\0");
    assert_says(loader.state(), &["mender_boot_part=9, mender_boot_part_hex=a", "slotVariables"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_damaged_copy_is_never_believed(at in 0..SIZE, flip in 1..=255u8) {
        let mut single = copy(None, &[ARMED]);
        single[at] ^= flip;
        let (scratch, loader) = board(SINGLE, &[single.clone()]);
        assert_says(scratch.apply(&loader, &old_boot(), BootChange::MarkGood), &["bad CRC"]);
        prop_assert_eq!(scratch.read("dev/disk"), disk(&[single]));

        // No checksum covers the counter.
        let mut newer = copy(Some(2), &[ARMED]);
        newer[if at == 4 { 5 } else { at }] ^= flip;
        let (_scratch, loader) = board(REDUNDANT, &[copy(Some(1), &[RAUC]), newer]);
        prop_assert_eq!(loader.state().unwrap().first, Slot::A);
    }

    #[test]
    fn only_the_right_offset_and_size_lead_to_a_write(
        offset in prop_oneof![Just(0x200_i64), Just(-0x600), -0x1000..0x1000_i64],
        size in prop_oneof![Just(SIZE), 0..0x1000_usize],
        radix in 0..3,
        comments in r"(#[ -~é]{0,20}\n|[ \t]*\n){0,3}",
    ) {
        let (sign, distance) = (if offset < 0 { "-" } else { "" }, offset.abs());
        let spellings = [format!("{distance}"), format!("{distance:#x}"), format!("0{distance:o}")];
        let config = format!("{comments}/dev/disk {sign}{} {size:x}\n", spellings[radix as usize]);
        let (scratch, loader) = board(&config, &[copy(None, &[RAUC])]);

        let result = scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()));

        let is_right = [0x200, -0x600].contains(&offset) && size == SIZE;
        prop_assert_eq!(result.is_ok(), is_right, "{:?}", result);
        let entries: &[&[u8]] = if is_right { &[ARMED, MARKER] } else { &[RAUC] };
        prop_assert_eq!(scratch.read("dev/disk"), disk(&[copy(None, entries)]));
    }

    #[test]
    fn a_fw_env_config_that_names_no_environment_is_refused_with_its_name(
        config in r"((/dev/a|/dev|#|é|)[ \t]+(-?(0x)?[0-9a-f]{1,17}|0x200) (0x400|[0-9a-fx+-]{0,5})\n){0,3}",
    ) {
        let (scratch, loader) = board(&config, &[]);
        let result = scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()));
        assert_says(result, &["/etc/fw_env.config"]);
        prop_assert_eq!(scratch.read("dev/a"), vec![0; 4096]);
    }
}
