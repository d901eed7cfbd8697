//! The bootloaders' own tools read what we write, and we read what they write.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use osupgrade_boot::{Attempt, Boot, BootChange, Bootloader, Host, Slot, SlotState, TrialOutcome};
use osupgrade_testbed::process::scratch;
use osupgrade_testbed::tools::run;
use osupgrade_testbed::vm::tool;
use serde_json::{Value, json};

/// An environment of 16 KiB with these lines.
pub(crate) fn mkenvimage(options: &[&str], lines: &str) -> Vec<u8> {
    let directory = scratch();
    fs::write(directory.path().join("text"), lines).unwrap();
    let mut command = tool("mkenvimage");
    run(command.args(options).args(["-s", "0x4000", "-o", "env", "text"]).current_dir(&directory))
        .unwrap();
    fs::read(directory.path().join("env")).unwrap()
}

pub(crate) fn variables(listing: &str) -> BTreeMap<&str, &str> {
    listing.lines().filter_map(|line| line.split_once('=')).collect()
}

fn attempt() -> Attempt {
    Attempt { slot: Slot::B, id: "attempt".into(), boot_id: "old".into() }
}

fn bootloader(root: &Path, config: Value) -> Bootloader {
    fs::create_dir_all(root.join("proc/sys/kernel/random")).unwrap();
    fs::write(root.join("proc/sys/kernel/random/boot_id"), "old").unwrap();
    let slots = osupgrade_boot::PerSlot::from_fn(|_| Default::default());
    Bootloader::new(&Host::new(root), &serde_json::from_value(config).unwrap(), &slots)
}

fn apply(root: &Path, loader: &Bootloader, change: &BootChange) {
    let boot = Boot { slot: Slot::A, id: "old".into() };
    loader.apply(&Host::new(root).try_lock().unwrap().unwrap(), &boot, change).unwrap();
}

#[test]
fn grub_editenv_and_we_take_turns_on_one_block() {
    for options in ["quiet".to_owned(), format!(r"a\b {}", "long ".repeat(70))] {
        let root = scratch();
        let editenv = |args: &[&str]| {
            run(tool("grub-editenv").arg("env").args(args).current_dir(&root)).unwrap()
        };
        editenv(&[
            "set",
            &format!("kernelopts={options}"),
            "two=lines\nhere",
            "ORDER=A B",
            "A_OK=1",
        ]);
        let loader = bootloader(root.path(), json!({"grub": {"env": "/env"}}));

        apply(root.path(), &loader, &BootChange::Try(attempt()));
        let listing = editenv(&["list"]);
        let theirs = variables(&listing);
        let seen = ["ORDER", "B_OK", "OSUPGRADE_STATE", "kernelopts"].map(|name| theirs[name]);
        assert_eq!(seen, ["B A", "1", "trial", &options]);
        assert!(listing.contains("two=lines\nhere\n"), "{listing}");

        editenv(&["set", "B_TRY=1", "added=later"]);
        assert_eq!(loader.state().unwrap().slots.b, SlotState::TriesExhausted);
        apply(
            root.path(),
            &loader,
            &BootChange::Abandon { attempt: attempt(), cause: "it's #1 = $bad".into() },
        );
        let listing = editenv(&["list"]);
        let seen =
            ["ORDER", "B_OK", "OSUPGRADE_CAUSE", "added"].map(|name| variables(&listing)[name]);
        assert_eq!(seen, ["A B", "0", "it's #1 = $bad", "later"]);
    }
}

#[test]
fn mkenvimage_fw_setenv_and_we_take_turns_on_one_environment() {
    for (options, copies) in [(&[][..], 1), (&["-p", "0"], 1), (&["-r"], 2)] {
        let root = scratch();
        let image = mkenvimage(options, "bootcmd=run a; run b\nBOOT_ORDER=A\nBOOT_A_LEFT=3\n");
        fs::write(root.path().join("disk"), [vec![0; 0x1000], image.repeat(copies)].concat())
            .unwrap();
        let config = ["disk 0x1000 0x4000\n", "disk 0x5000 0x4000\n"][..copies].concat();
        fs::write(root.path().join("config"), config).unwrap();
        let theirs = |program, args: &[&str]| {
            run(tool(program).args(["-c", "config"]).args(args).current_dir(&root)).unwrap()
        };
        let loader = bootloader(root.path(), json!({"uboot": {"config": "/config"}}));

        // Often enough for the counter of a redundant environment to wrap.
        for round in 0..if copies == 2 { 90 } else { 2 } {
            let attempt = Attempt { id: round.to_string(), ..attempt() };
            apply(root.path(), &loader, &BootChange::Try(attempt.clone()));
            let listing = theirs("fw_printenv", &[]);
            let seen = ["BOOT_ORDER", "BOOT_B_LEFT", "OSUPGRADE_ATTEMPT", "bootcmd"];
            assert_eq!(
                seen.map(|name| variables(&listing)[name]),
                ["B A", "1", &attempt.id, "run a; run b"]
            );

            theirs("fw_setenv", &["BOOT_B_LEFT", "0"]);
            let state = loader.state().unwrap();
            assert_eq!(
                (state.slots.b, state.marker.unwrap().outcome),
                (SlotState::TriesExhausted, TrialOutcome::Pending)
            );
            apply(root.path(), &loader, &BootChange::Abandon { attempt, cause: String::new() });
        }
    }
}
