//! Hosts that are laid out oddly, or set up wrongly.

use std::fs;

use osupgrade_testbed::vm::{self, Firmware, System, Vm, wait_until};
use osupgrade_testbed::{Bed, Fault, Slot, json, status};

use crate::assert_ended;

#[tokio::test]
async fn a_wrong_fw_env_config_is_rejected_before_anything_is_written() {
    let bed = Bed::new().await;
    let config = json!({"bootloader": {"grub": null, "uboot": {}}});
    let machine = bed.machine("board").config(config).assemble().await;
    let disk = [vec![0; 0x1000], crate::interop::mkenvimage(&[], "BOOT_ORDER=A\n")].concat();
    machine.write_host_file("/dev/mmcblk0", &disk);
    machine.write_host_file("/etc/fw_env.config", "/dev/mmcblk0 0x800 0x4000\n");
    let idle = machine.slot_bytes(Slot::B);
    machine.power_on();

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.progress_by_hand("board", "fleet", json!({})).await;

    let progress = bed.wait_for_progress_phase("board", "rejected").await;
    let names = ["/dev/mmcblk0", "offset 0x800", "size 0x4000"];
    assert_ended(&status(&progress), "rejected", "BootloaderFailed", &names);
    assert!(fs::read(machine.host_path("/dev/mmcblk0")).unwrap() == disk);
    assert!(machine.slot_bytes(Slot::B) == idle);
}

#[tokio::test]
async fn of_two_identical_slots_the_one_that_booted_is_left_alone() {
    let bed = Bed::new().await;
    let machine = bed.machine("factory").assemble().await;
    let factory = machine.slot_bytes(Slot::A);
    fs::write(machine.slot_path(Slot::B), &factory).unwrap();
    machine.edit_grubenv(|variables| {
        variables.extend([("ORDER", "B A"), ("B_OK", "1")].map(|(k, v)| (k.into(), v.into())));
    });
    machine.power_on();

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.progress_by_hand("factory", "fleet", json!({})).await;

    bed.wait_for_progress_phase("factory", "completed").await;
    assert_eq!(machine.tried_slots(), [Slot::B, Slot::A]);
    assert!(machine.slot_bytes(Slot::B) == factory);
}

/// One machine meets all of these in turn, since a boot is the costly part.
#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_mounted_slot_a_read_only_or_full_boot_partition_and_a_killed_agent_do_no_harm() {
    let mut vm = Vm::start(Firmware::GrubOnBios).await;
    let image = vm.publish(System::new("v2.0.0")).await;
    let variables = async |vm: &Vm| vm.run("md5sum /boot/loader/grub/grubenv").await;
    vm.run("cp /dev/nvme0n1p3 /run/a; cat /run/a >/dev/nvme0n1p4; sync; mkdir /run/b").await;
    let before = (variables(&vm).await, vm.slot_bytes(Slot::B));

    vm.run("mount -t ext4 -o ro /dev/nvme0n1p4 /run/b").await;
    vm::request(&vm.bed, &image, "mounted").await;
    assert_ended(&vm.outcome().await, "rejected", "SlotBusy", &["/dev/nvme0n1p4", "/run/b"]);

    vm.run("umount /run/b && mount -o remount,ro /boot/loader").await;
    vm::request(&vm.bed, &image, "read-only").await;
    let names = ["/boot/loader/grub/grubenv", "Read-only file system"];
    assert_ended(&vm.outcome().await, "rejected", "BootloaderFailed", &names);
    assert!((variables(&vm).await, vm.slot_bytes(Slot::B)) == before);

    vm.run("mount -o remount,rw /boot/loader").await;
    // The same files, as on a stock Debian: on the file system of the running slot.
    let inside = "mount -o remount,rw / && cp /boot/loader/grub/grubenv /boot/ &&
        sed 's|/boot/loader/grub/|/boot/|' /etc/osupgrade/agent.yaml >/run/agent.yaml &&
        unshare -m sh -c 'mount --bind /run/agent.yaml /etc/osupgrade/agent.yaml; osupgrade-agent doctor'";
    let printed = vm.try_run(inside).await.unwrap_err();
    assert!(printed.contains("/boot/grubenv is inside a slot"), "{printed}");

    let full = vm.try_run("dd if=/dev/zero of=/boot/loader/filler bs=1M").await.unwrap_err();
    assert!(full.contains("No space left"), "{full}");
    vm.bed.images().fault(&image, Fault::PauseAt(image.bytes.len() / 2));
    vm::request(&vm.bed, &image, "killed").await;
    wait_until("slot b to be written", async || !vm.is_whole(Slot::B)).await;
    vm.run("kill -KILL $(pidof osupgrade-agent)").await;
    vm.bed.images().heal(&image);

    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &[]);
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_bootloader_that_ignores_its_variables_costs_one_reboot() {
    let mut vm = Vm::start(Firmware::GrubOnBios).await;
    vm.run("sed -i 's/^load_env.*/set ORDER=A; set A_OK=1/' /boot/loader/grub/grub.cfg").await;
    falls_back_once(&mut vm).await;
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_grub_that_cannot_save_does_not_risk_a_trial() {
    let mut vm = Vm::start(Firmware::GrubOnBios).await;
    vm.run("sed -i 's|save_env|save_env --file (hd9)/gone|' /boot/loader/grub/grub.cfg").await;
    falls_back_once(&mut vm).await;
    assert!(vm.console().contains("osupgrade: cannot save grubenv"));
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_kernel_with_no_driver_for_the_disk_falls_back() {
    let mut vm = Vm::start(Firmware::GrubOnBios).await;
    vm.run("sed -i 's/trial=1/& initcall_blacklist=nvme_init/' /boot/loader/grub/grub.cfg").await;
    vm.upgrade_to(System::new("v2.0.0")).await;
    wait_until("the panic", async || vm.console().contains("Unable to mount root")).await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
    assert_ended(&vm.outcome().await, "failed", "RolledBack", &["slot b did not boot"]);
}

/// The machine's own script is replaced by one in the manner of RAUC's examples. It has other boot
/// names, and counts up to three tries for each slot on every boot.
#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_grub_script_with_its_own_names_and_counts_keeps_booting_after_an_upgrade() {
    let mut vm = Vm::start(Firmware::GrubOnBios).await;
    let entry = |name: &str, partition: u8| {
        format!(
            r#"if [ "$name" = {name} -a "${name}_OK" = 1 -a "${name}_TRY" != 3 ]; then
               if [ "${name}_TRY" = 0 ]; then set {name}_TRY=1;
               elif [ "${name}_TRY" = 1 ]; then set {name}_TRY=2; else set {name}_TRY=3; fi;
               save_env {name}_TRY; linux (hd0,gpt{partition})/boot/vmlinuz
               root=/dev/nvme0n1p{partition} rootwait ro rauc.slot={name} $kernel_args; boot; fi;"#
        )
    };
    let (first, second) = (entry("system0", 3), entry("system1", 4));
    vm.run(&format!(
        "cd /boot/loader/grub &&
         echo 'source $prefix/local.cfg; load_env; for name in $ORDER; do {first} {second} done' >grub.cfg &&
         grub-editenv grubenv create && grub-editenv grubenv set ORDER='system0 system1'
         system0_OK=1 system0_TRY=0 system1_OK=0 system1_TRY=0"
    ))
    .await;
    let image = vm.publish(System::new("v2.0.0").boot_names(["system0", "system1"])).await;
    vm::request(&vm.bed, &image, "unnamed").await;
    assert_ended(&vm.outcome().await, "rejected", "BootloaderFailed", &["bootName"]);

    vm.run(
        r#"sed 's/p3"/&,"bootName":"system0"/; s/p4"/&,"bootName":"system1"/' /etc/osupgrade/agent.yaml
           >/run/named && mount --bind /run/named /etc/osupgrade/agent.yaml"#,
    )
    .await;
    vm::request(&vm.bed, &image, "named").await;
    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &[]);

    vm.run("grub-editenv /boot/loader/grub/grubenv set system0_TRY=3 && reboot").await;
    vm.expect_boot(Slot::B, "v2.0.0").await;
    let listing =
        vm.run("osupgrade-agent guard; grub-editenv /boot/loader/grub/grubenv list").await;
    let variables = crate::interop::variables(&listing);
    let seen = ["ORDER", "system0_TRY", "system1_TRY"].map(|name| variables[name]);
    assert_eq!(seen, ["system1 system0", "3", "0"]);
}

async fn falls_back_once(vm: &mut Vm) {
    vm.upgrade_to(System::new("v2.0.0")).await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
    assert_ended(&vm.outcome().await, "failed", "RolledBack", &["ignores its variables"]);
    let status = vm.run("osupgrade-agent status").await;
    assert!(status.contains("slot b (/dev/nvme0n1p4), disabled"), "{status}");
}

/// Each layout is made the root of a namespace. The command line there is empty.
#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn the_running_slot_is_found_under_dm_verity_and_under_an_overlay() {
    let vm = Vm::start(Firmware::GrubOnBios).await;
    vm.run(
        "modprobe -a dm-verity loop overlay && cd /run && mkdir plain verity overlay upper work &&
         dd if=/dev/nvme0n1p3 of=/dev/nvme0n1p4 bs=1M",
    )
    .await;
    let verity = "veritysetup format --root-hash-file hash /dev/nvme0n1p4 hashes &&
        DM_DISABLE_UDEV=1 veritysetup open --root-hash-file hash /dev/nvme0n1p4 root hashes &&
        mount -t ext4 -o ro /dev/dm-0 verity";
    let overlay = "mount -t ext4 -o ro /dev/nvme0n1p4 plain &&
        mount -t overlay -o lowerdir=/run/plain,upperdir=upper,workdir=work overlay overlay";
    for (root, mount) in [("overlay", overlay), ("verity", verity)] {
        let status = vm
            .run(&format!(
                "cd /run && unshare -mpf sh -ec '{mount}; cd {root};
                 for d in data dev sys boot/loader run; do mount --rbind /$d $d; done;
                 mount -t proc proc proc; mount --bind /dev/null proc/cmdline;
                 exec chroot . /data/bin/osupgrade-agent status'"
            ))
            .await;
        assert!(status.contains("Running:     slot b"), "under {root}: {status}");
    }
}
