use serde_json::{from_value, json};

use super::Scratch;
use crate::inspect;

const GUARD: &str = include_str!("../../../../examples/systemd/osupgrade-guard.service");

fn reasons(scratch: &Scratch) -> Vec<String> {
    let block = format!("{:#<1024}", "# GRUB Environment Block\nORDER=A B\nA_OK=1\n");
    scratch.write("boot/grub/grubenv", block);
    scratch.obstacles(json!({"grub": {}})).into_iter().map(|(reason, _)| reason).collect()
}

fn systemd_host() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("run/systemd/system/.keep", "");
    scratch
}

fn enable(scratch: &Scratch, directory: &str, name: &str, unit: &str) {
    let file = format!("usr/lib/systemd/system/{name}");
    scratch.write(&file, unit);
    scratch.link(&format!("{directory}/multi-user.target.wants/{name}"), &format!("/{file}"));
}

#[test]
fn a_panic_must_reset_the_machine_from_the_start_of_the_boot() {
    for (command_line, sysctl, hangs) in [
        ("panic=10", "10", false),
        ("panic=-1", "-1", false),
        ("", "0", true),
        // The kubelet has set the sysctl.
        ("", "10", true),
        ("panic=10 panic=0 softlockup_panic=1", "10", true),
        ("panic=10", "0", true),
    ] {
        let scratch = Scratch::new();
        scratch.write("proc/cmdline", format!("osupgrade.slot=a {command_line}\n"));
        scratch.write("proc/sys/kernel/panic", format!("{sysctl}\n"));
        let expected = Vec::from_iter(hangs.then_some("HangsOnPanic"));
        assert_eq!(reasons(&scratch), expected, "{command_line:?}, {sysctl}");
    }
}

#[test]
fn a_systemd_host_needs_the_guard_enabled_and_not_masked() {
    let scratch = systemd_host();
    scratch.write("usr/lib/systemd/system/osupgrade-guard.service", GUARD);
    assert_eq!(reasons(&scratch), ["NoGuard"], "installed only");

    enable(&scratch, "run/systemd/system", "osupgrade-guard.service", GUARD);
    assert_eq!(reasons(&scratch), ["NoGuard"], "enabled for this boot only");

    enable(&scratch, "etc/systemd/system", "osupgrade-guard.service", GUARD);
    assert_eq!(reasons(&scratch), [""; 0]);

    scratch.link("etc/systemd/system/osupgrade-guard.service", "/dev/null");
    assert_eq!(reasons(&scratch), ["NoGuard"], "masked");

    enable(&scratch, "usr/lib/systemd/system", "acme-watchdog.service", GUARD);
    assert_eq!(reasons(&scratch), [""; 0], "under another name");
}

#[test]
fn another_updater_that_marks_boots_good_is_a_hazard_until_it_is_masked() {
    for (name, command, marks) in [
        ("rauc-mark-good.service", "/usr/bin/rauc status mark-good", true),
        ("boot-ok.service", "-/bin/sh -c 'sleep 5; rauc status \\\n  mark-good booted'", true),
        ("mender.service", "/usr/bin/mender -daemon", true),
        ("mender-client.service", "/usr/bin/mender --no-syslog daemon", true),
        ("mender-updated.service", "/usr/bin/mender-update daemon", true),
        ("rauc.service", "/usr/bin/rauc --mount=/run/rauc service", false),
        ("mender-connect.service", "/usr/bin/mender-connect daemon", false),
    ] {
        let scratch = systemd_host();
        enable(&scratch, "etc/systemd/system", "osupgrade-guard.service", GUARD);
        enable(&scratch, "etc/systemd/system", name, &format!("[Service]\nExecStart={command}\n"));
        assert_eq!(reasons(&scratch), Vec::from_iter(marks.then_some("OtherUpdater")), "{name}");

        scratch.link(&format!("etc/systemd/system/{name}"), "/dev/null");
        assert_eq!(reasons(&scratch), [""; 0], "{name}");
    }
}

#[test]
fn a_grubenv_on_the_file_system_of_the_running_slot_is_refused() {
    for (other_mount, is_inside) in [
        ("", true),
        ("2 1 8:1 / /boot/efi rw - vfat /dev/sda1 rw", true),
        ("2 1 8:2 /srv/boot /boot rw - ext4 /dev/sda2 rw", true),
        ("2 1 8:1 / /boot rw - vfat /dev/sda1 rw", false),
        // The slots hold /usr alone.
        ("2 1 8:3 / /usr ro - erofs /dev/sda3 ro", false),
    ] {
        let scratch = Scratch::new();
        scratch.write(
            "proc/1/mountinfo",
            format!("1 0 8:2 / / rw - ext4 /dev/sda2 rw\n{other_mount}"),
        );
        assert_eq!(
            reasons(&scratch),
            Vec::from_iter(is_inside.then_some("BootloaderFailed")),
            "{other_mount}"
        );
    }
}

#[test]
fn a_slot_that_is_named_by_its_file_system_is_refused_with_a_stable_name() {
    for unstable in ["dev/disk/by-label/root_b", "dev/disk/by-uuid/1234"] {
        let scratch = Scratch::new();
        scratch.link(unstable, "../../b");
        scratch.link("dev/disk/by-partuuid/0a1b-02", "../../a");
        scratch.link("dev/disk/by-partuuid/0a1b-03", "../../b");
        let slots = json!({"a": {"root": "/dev/a"}, "b": {"root": format!("/{unstable}")}});
        let (slots, grub) = (from_value(slots).unwrap(), from_value(json!({"grub": {}})).unwrap());

        let finding = inspect(&scratch.host, &slots, &grub).remove(0);

        assert_eq!(finding.reason(), Some("SlotUnknown"));
        assert!(finding.message.ends_with("use /dev/disk/by-partuuid/0a1b-03"), "{finding:?}");
    }
}
