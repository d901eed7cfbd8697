//! The power fails at random instants of one upgrade after another. Some are slot switches, and
//! those to the second image are written by delta.

use std::collections::BTreeMap;
use std::time::Instant;

use osupgrade_testbed::vm::{self, Firmware, NODE, System, SystemdVersion, Vm};
use osupgrade_testbed::{Slot, status};

const CUTS: usize = 50;

#[tokio::test]
#[ignore = "boots a VM some 80 times; cargo xtask test --all runs it"]
async fn a_whole_system_boots_after_each_under_grub() {
    cut_again_and_again(Firmware::GrubOnBios).await;
}

#[tokio::test]
#[ignore = "boots a VM some 80 times; cargo xtask test --all runs it"]
async fn a_whole_system_boots_after_each_under_u_boot() {
    cut_again_and_again(Firmware::Uboot).await;
}

#[tokio::test]
#[ignore = "boots a VM some 80 times; cargo xtask test --all runs it"]
async fn a_whole_system_boots_after_each_under_systemd_boot() {
    cut_again_and_again(Firmware::SystemdBoot(SystemdVersion::V257)).await;
}

/// A stretch of an upgrade. Cuts are spread evenly over these, since one spread evenly over time
/// would seldom hit the short ones, in which the bootloader's variables change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stretch {
    /// From the request until the OSUpgradeProgress is `verifying`.
    Writing,
    /// Until it is `rebooting`.
    Verifying,
    /// Arming, and the shutdown.
    Arming,
    /// From the reset until the new system's user space.
    Booting,
    /// Until the OSUpgradeProgress has ended.
    Confirming,
}

const STRETCHES: [Stretch; 5] =
    [Stretch::Writing, Stretch::Verifying, Stretch::Arming, Stretch::Booting, Stretch::Confirming];

async fn cut_again_and_again(firmware: Firmware) {
    let seed = std::env::var("OSUPGRADE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut vm = Vm::start(firmware).await;
    let images =
        [vm.publish(System::new("v2.0.0")).await, vm.publish(System::new("v3.0.0").packed()).await];

    // One upgrade undisturbed, to learn how long each stretch takes on this machine.
    vm::request(&vm.bed, &images[0], "").await;
    let (start, mut lengths) = (Start::now(&vm), BTreeMap::new());
    for stretch in STRETCHES {
        let began = Instant::now();
        start.wait_past(&vm, stretch).await;
        lengths.insert(stretch, began.elapsed());
    }

    let (mut tally, mut under_way, mut target) = (BTreeMap::new(), false, String::new());
    // The version in the idle slot, while that slot is good.
    let mut way_back = Some("v1.0.0".to_owned());
    for cut in 0..CUTS {
        let (running, nonce) = (vm.boots().pop().unwrap().version, cut.to_string());
        // A switch has only the last three stretches. The cuts begin there, while a slot is good.
        let index = (cut + Stretch::Arming as usize) % STRETCHES.len();
        let switch = way_back.take().filter(|_| STRETCHES[index] >= Stretch::Arming);
        if let Some(version) = &switch {
            vm::switch_to(&vm.bed, version, &nonce).await;
            target.clone_from(version);
        } else if !under_way {
            let image = images.iter().find(|image| image.version != running).unwrap();
            vm::request(&vm.bed, image, &nonce).await;
            target.clone_from(&image.version);
        }
        let start = Start::now(&vm);
        if let Some(before) = index.checked_sub(1) {
            start.wait_past(&vm, STRETCHES[before]).await;
        }
        // If the machine has sped up, the cut comes at the stretch's end, not in a later one.
        let delay = lengths[&STRETCHES[index]].mul_f64(random.f64());
        tokio::time::timeout(delay, start.wait_past(&vm, STRETCHES[index])).await.ok();
        vm.cut_power();

        let kind = match switch {
            Some(_) => "a switch",
            None if target == images[1].version => "a delta upgrade",
            None => "an upgrade",
        };
        let context = format!("cut {cut} of seed {seed}, in {:?} of {kind}", STRETCHES[index]);
        for slot in [Slot::A, Slot::B] {
            let loadable = vm.slot_bytes(slot)[1080..1082] == [0x53, 0xef];
            assert!(vm.is_whole(slot) || !loadable, "{context}: {slot:?} has half a file system");
        }
        let phase = status(&vm.bed.progress(NODE).await)["phase"].as_str().unwrap().to_owned();
        vm.power_on();
        let boot = vm.next_boot().await;
        assert!(vm.is_whole(boot.slot) && boot.version != "mixed", "{context}: booted {boot:?}");

        // An upgrade that was cut early goes on by itself, and takes the next cut too.
        under_way =
            cut + 1 < CUTS && index + 1 < STRETCHES.len() && stage(&vm).await < Stretch::Arming;
        let mut ending = "went on".to_owned();
        if !under_way {
            let outcome = vm.outcome().await;
            let now = vm.boots().pop().unwrap().version;
            ending = outcome["reason"].as_str().unwrap().to_owned();
            let expected = match ending.as_str() {
                "Upgraded" => &target,
                "RolledBack" | "RebootFailed" => &running,
                _ => panic!("{context}: {outcome:#}"),
            };
            assert_eq!(&now, expected, "{context}: {outcome:#}");
            way_back = match ending.as_str() {
                "Upgraded" => Some(running),
                "RebootFailed" => switch,
                _ => None,
            };
            let status = vm.run("osupgrade-agent status").await;
            let is_good = status.lines().any(|l| l.starts_with("Idle") && l.ends_with("bootable"));
            assert_eq!(is_good, way_back.is_some(), "{context}: {status}");
        }
        eprintln!("{context}: was {phase}, booted {:?}, {ending}", boot.slot);
        *tally.entry((kind, phase, ending)).or_insert(0) += 1;
    }
    eprintln!("{firmware:?}: {} boots; stretches {lengths:.1?}; cuts {tally:?}", vm.boots().len());
}

/// The stretch that the OSUpgradeProgress's phase shows, which cannot tell the last three apart.
async fn stage(vm: &Vm) -> Stretch {
    let progress = vm.bed.progress(NODE).await;
    let status = status(&progress);
    let current = status["observedGeneration"].as_i64() == progress.metadata.generation;
    match status["phase"].as_str().filter(|_| current) {
        Some("verifying" | "staged") => Stretch::Verifying,
        Some("rebooting" | "completed" | "failed" | "rejected") => Stretch::Arming,
        _ => Stretch::Writing,
    }
}

/// How much the console had shown before a reboot.
struct Start {
    resets: usize,
    boots: usize,
}

impl Start {
    fn now(vm: &Vm) -> Self {
        Self { resets: vm.reboots(), boots: vm.boots().len() }
    }

    async fn wait_past(&self, vm: &Vm, stretch: Stretch) {
        let past = async || match stretch {
            Stretch::Writing | Stretch::Verifying => stage(vm).await > stretch,
            Stretch::Arming => Self::now(vm).resets > self.resets,
            Stretch::Booting => Self::now(vm).boots > self.boots,
            Stretch::Confirming => vm.outcome().await["phase"] == "completed",
        };
        vm::wait_until(&format!("the end of {stretch:?}"), past).await;
    }
}
