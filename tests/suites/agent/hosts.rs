//! Hosts that cannot be upgraded as they are.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use super::*;

/// A bed whose agents cannot write a file that is read-only.
pub(super) async fn bed_with_file_modes() -> Bed {
    let mut bed = Bed::new().await;
    let programs = bed.directory().to_owned();
    if rustix::process::geteuid().is_root() {
        // Root may write any file, unless it gives that up.
        let (real, limited) =
            (bed.binary("osupgrade-agent").await, programs.join("osupgrade-agent"));
        let limits = "--bounding-set=-dac_override --inh-caps=-dac_override";
        fs::write(&limited, format!("#!/bin/sh\nexec setpriv {limits} {real:?} \"$@\"\n"))
            .expect("a scratch file");
        chmod(&limited, 0o755);
        bed = bed.with_binaries(&programs);
    }
    bed
}

pub(super) fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("the file is ours");
}

#[tokio::test]
async fn a_node_with_no_slots_idles_and_says_why() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).config(json!({"slots": null})).start().await;
    machine.agent().wait_until_ready().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    assert_has(&ends(&bed, "rejected", "SlotUnknown").await, "no A/B layout");

    machine.edit_config(json!({"slots": {"a": {"root": "/dev/sda2"}, "b": {"root": "/dev/sda3"}}}));
    edit_spec(&bed, json!({"retryNonce": "1"})).await;
    assert_has(&ends(&bed, "rejected", "SlotUnknown").await, "/dev/sda2");
    assert_eq!(machine.agent().logs().matches("cannot be upgraded").count(), 2);
}

#[tokio::test]
async fn a_bad_file_on_the_host_is_named_and_its_repair_needs_no_restart() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).assemble().await;
    machine.write_host_file("/etc/osupgrade/agent.yaml", "# ours\nconfirmTimeout: soon\n");
    machine.power_on();

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    let message = ends(&bed, "rejected", "ConfigInvalid").await;
    ["/etc/osupgrade/agent.yaml", "soon", "line 2"]
        .iter()
        .for_each(|part| assert_has(&message, part));

    machine.write_host_file("/etc/osupgrade/agent.yaml", "\u{feff}confirmTimeout: 5m\r\n");
    edit_spec(&bed, json!({"retryNonce": "1"})).await;
    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn a_mounted_idle_slot_is_refused_untouched_and_the_retry_needs_no_clean_up() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"holdAt": "Download"})).await;
    says(&bed, "Held").await;

    // This is how the kernel shows that a slot in a plain file is mounted.
    machine.write_host_file("/sys/block/loop7/loop/backing_file", "/dev/slot-b\n");
    edit_spec(&bed, json!({"holdAt": null})).await;
    assert_has(&ends(&bed, "rejected", "SlotBusy").await, "/dev/loop7");
    assert_untouched(&machine);

    fs::remove_dir_all(machine.host_path("/sys/block/loop7")).unwrap();
    edit_spec(&bed, json!({"retryNonce": "1"})).await;
    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn identical_slots_are_told_apart_by_the_boot_alone() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).assemble().await;
    fs::copy(machine.slot_path(Slot::A), machine.slot_path(Slot::B)).unwrap();
    machine
        .edit_grubenv(|v| v.extend([("ORDER".into(), "B A".into()), ("B_OK".into(), "1".into())]));
    machine.power_on();

    machine.write_host_file("/proc/cmdline", "root=UUID=the-same-in-both ro\n");
    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    assert_has(&ends(&bed, "rejected", "SlotUnknown").await, "cannot tell which slot is running");

    machine.write_host_file("/proc/cmdline", "root=UUID=the-same-in-both rauc.slot=B\n");
    edit_spec(&bed, json!({"retryNonce": "1"})).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!((machine.slot(), machine.version_in(Slot::B)), (Slot::A, Some("v1.0.0".into())));
}

#[tokio::test]
async fn a_read_only_boot_partition_is_named_and_causes_no_reboot() {
    let bed = bed_with_file_modes().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_progress_phase(NODE, "staged").await;
    let before = fs::read(machine.grubenv_path()).unwrap();

    chmod(&machine.grubenv_path(), 0o444);
    edit_spec(&bed, json!({"holdAt": null})).await;
    let message = ends(&bed, "failed", "BootloaderFailed").await;
    assert_has(&message, "cannot write /boot/grub/grubenv: Permission denied");

    edit_spec(&bed, json!({"holdAt": "Download", "retryNonce": "1"})).await;
    assert_eq!(ends(&bed, "rejected", "BootloaderFailed").await, message);
    assert_eq!(fs::read(machine.grubenv_path()).unwrap(), before);
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_reboot_command_that_does_not_exist_is_found_in_the_preflight() {
    let bed = Bed::new().await;
    let missing = json!({"rebootCommand": ["/nowhere/restart"]});
    let machine = bed.machine(NODE).config(missing).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;

    assert_has(&ends(&bed, "rejected", "RebootFailed").await, "/nowhere/restart");
    assert_untouched(&machine);
}

#[tokio::test]
async fn a_hazard_stops_the_preflight_the_download_the_reboot_and_the_host_commands() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    ask_for(&bed, &image, json!({"holdAt": "Download"})).await;
    says(&bed, "Held").await;

    let mut volume = vec![0; Machine::SLOT_SIZE as usize];
    volume[512..520].copy_from_slice(b"LABELONE");
    fs::write(machine.slot_path(Slot::B), &volume).unwrap();
    edit_spec(&bed, json!({"holdAt": "Reboot"})).await;
    assert_has(&ends(&bed, "rejected", "ForeignData").await, "LVM");
    edit_spec(&bed, json!({"holdAt": "Download", "retryNonce": "1"})).await;
    assert_has(&ends(&bed, "rejected", "ForeignData").await, "add ForeignData to acceptHazards");
    assert_has(&machine.host_command(&["doctor"]).await.failure(), "hazard   slot b");
    let write = ["write", "--url", &image.url, "--checksum", &image.checksum];
    assert_has(&machine.host_command(&write).await.failure(), "LVM");
    assert!(machine.slot_bytes(Slot::B) == volume, "slot B was written");

    machine.edit_config(json!({"acceptHazards": ["ForeignData"]}));
    assert_has(&machine.host_command(&["doctor"]).await.success(), "ForeignData is accepted");
    edit_spec(&bed, json!({"holdAt": "Reboot", "retryNonce": "2"})).await;
    bed.wait_for_progress_phase(NODE, "staged").await;

    machine.write_host_file("/proc/sys/kernel/panic", "0\n");
    edit_spec(&bed, json!({"holdAt": null})).await;
    ends(&bed, "failed", "HangsOnPanic").await;
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_first_file_that_does_not_parse_leaves_every_host_unread() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).config(json!({"confirmTimeout": "soon"})).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;

    assert_has(&ends(&bed, "rejected", "ConfigInvalid").await, "soon");
    // Had the agent taken `/` for the host, this would be the boot id of the test's own machine.
    assert_eq!(says(&bed, "ConfigInvalid").await.boot_id, "");
    assert_has(&machine.host_command(&["status"]).await.failure(), "soon");
}

#[tokio::test]
async fn doctor_suggests_a_configuration_from_raucs_and_does_not_act_on_it() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).assemble().await;
    machine.edit_config(json!({"slots": null, "bootloader": null}));
    let system_conf = "\u{feff}[system]\r\nbootloader=grub\r\n\r\n\
        [slot.rootfs.0]\r\ndevice=/dev/slot-a\r\nbootname=A\r\n\
        [slot.rootfs.1]\r\ndevice=/dev/slot-b\r\nbootname=B\r\n";
    machine.write_host_file("etc/rauc/system.conf", system_conf);
    machine.power_on();

    let said = machine.host_command(&["doctor"]).await;
    let (_, suggested) = said.stdout.split_once("\n\n").expect("a suggestion");
    assert_has(&said.stderr, "cannot be upgraded");

    machine.write_host_file("etc/osupgrade/agent.yaml", suggested);
    assert_has(
        &machine.host_command(&["doctor"]).await.success(),
        "slot a (/dev/slot-a) is running",
    );
}
