use std::fs;

use serde_json::json;

use super::Scratch;

const OTHER_UPDATERS: [&str; 3] =
    ["systemd-bless-boot.service", "systemd-sysupdate.timer", "systemd-boot-update.service"];

fn host() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("proc/cmdline", "root=/dev/a");
    let mounts = "1 0 4000:1 / /efi rw - vfat /dev/esp rw\n2 0 4000:2 / /boot rw - vfat /dev/x rw";
    scratch.write("proc/1/mountinfo", mounts);
    scratch.write("efi/EFI/Linux/osupgrade-a.efi", "MZ");
    scratch.write("efi/loader/loader.conf", "#default os\r\ntimeout 3\r\n");
    set(&scratch, "LoaderInfo", "systemd-boot 257.9-1~deb13u1");
    scratch
}

fn set(scratch: &Scratch, name: &str, value: &str) {
    scratch.write("sys/firmware/efi/efivars/.keep", "");
    scratch.host.set_loader_variable(name, value).unwrap();
}

fn obstacles(scratch: &Scratch) -> Vec<(String, String)> {
    scratch.obstacles(json!({"systemdBoot": {}}))
}

#[track_caller]
fn assert_stops(scratch: &Scratch, reason: &str, says: &str) {
    let found = obstacles(scratch);
    assert!(found.iter().any(|(r, message)| r == reason && message.contains(says)), "{found:?}");
}

#[test]
fn whatever_would_choose_another_entry_is_found() {
    assert_eq!(obstacles(&host()), []);
    for (path, content, says) in [
        (
            "efi/loader/loader.conf",
            "timeout 3\r\n  default\t@saved\r\n",
            "`default` in /efi/loader",
        ),
        ("boot/loader/loader.conf", "default os*", "`default` in /boot/loader"),
        ("efi/EFI/Linux/other.EFI", "MZ", "other.EFI belongs to neither slot"),
        (
            "boot/EFI/Linux/osupgrade-a.efi",
            "MZ",
            "/boot/EFI/Linux/osupgrade-a.efi belongs to neither",
        ),
        ("efi/EFI/Linux/OSUPGR~1.UKI", "MZ", "run fsck.vfat"),
        ("proc/cmdline", "osupgrade.slot=a", "does not name each of the parts"),
        ("efi/loader/entries/rescue.conf", "linux /vmlinuz", "end its name in +0.conf"),
        ("efi/EFI/Linux/osupgrade-a+0.efi", "MZ", "run fsck.vfat"),
        ("efi/EFI/Linux/osupgrade-b+0.efi.duplicate", "MZ", "run fsck.vfat"),
    ] {
        let scratch = host();
        scratch.write(path, content);
        assert_stops(&scratch, "BootloaderFailed", says);
    }
    for (name, value, says) in [
        ("LoaderEntryDefault", "os.efi", "bootctl set-default ''"),
        ("LoaderInfo", "systemd-boot 247.3", "252 or later"),
        ("LoaderInfo", "GRUB 2.12", "252 or later"),
    ] {
        let scratch = host();
        set(&scratch, name, value);
        assert_stops(&scratch, "BootloaderFailed", says);
    }
}

#[test]
fn entries_that_come_last_and_emptied_files_are_in_nobodys_way() {
    let scratch = host();
    scratch.write("efi/loader/entries/rescue+0-4.conf", "linux /vmlinuz");
    scratch.write("efi/EFI/Linux/osupgrade-a+0.efi", "");
    assert_eq!(obstacles(&scratch), []);
}

#[test]
fn systemds_own_updaters_are_hazards_until_they_are_masked() {
    let scratch = host();
    scratch.write("run/systemd/system/.keep", "");
    scratch.write("dev/null", "");
    for unit in OTHER_UPDATERS {
        scratch.write(&format!("usr/lib/systemd/system/{unit}"), "[Unit]");
    }
    scratch.link("etc/systemd/system/timers.target.wants/systemd-sysupdate.timer", "/dev/null");
    let updaters = || obstacles(&scratch).into_iter().filter(|(r, _)| r == "OtherUpdater").count();
    assert_stops(&scratch, "OtherUpdater", "systemd-bless-boot.service would keep");
    assert_eq!(updaters(), 1);
    scratch.write("usr/lib/sysupdate.d/10-usr.transfer", "[Transfer]");
    assert_stops(&scratch, "OtherUpdater", "would write the idle slot");
    scratch
        .link("etc/systemd/system/sysinit.target.wants/systemd-boot-update.service", "/dev/null");
    assert_stops(&scratch, "OtherUpdater", "would replace the bootloader");

    for unit in OTHER_UPDATERS {
        scratch.link(&format!("etc/systemd/system/{unit}"), "/dev/null");
    }
    assert_eq!(updaters(), 0);
}

#[test]
fn an_esp_with_no_room_for_a_second_image_is_found() {
    let scratch = host();
    let running = fs::File::create(scratch.path("efi/EFI/Linux/osupgrade-a.efi")).unwrap();
    running.set_len(scratch.host.free_bytes("/efi".as_ref()).unwrap() * 2).unwrap();
    assert_stops(&scratch, "BootloaderFailed", "make room for a second one");
}

#[test]
fn the_entry_that_was_started_tells_a_trial() {
    let scratch = host();
    for (id, is_trial) in [
        ("osupgrade-b-trial+0.conf", true),
        ("osupgrade-b-trial.conf", true),
        ("osupgrade-b+0-1.efi", false),
    ] {
        set(&scratch, "LoaderEntrySelected", id);
        assert_eq!(scratch.host.booted_on_trial(), is_trial, "{id}");
    }
}
