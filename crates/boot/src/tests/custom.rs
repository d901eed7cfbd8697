use serde_json::json;

use super::{Scratch, abandon, assert_says, attempt, old_boot, trial_boot};
use crate::{BootChange, Bootloader, Slot, SlotState, TrialOutcome};

/// Keeps its state in files, logs what it sets, and refuses the verb in the file `broken`.
const SCRIPT: &str = r#"
    cd "$HOST_ROOT"
    if [ "$1" = "$(cat broken)" ]; then echo "no space left" >&2; exit 1; fi
    case $1 in
    get-primary) cat primary ;;
    get-state) cat "$2" ;;
    set-primary) echo "$2" >primary; echo good >"$2"; echo "$*" >>log ;;
    set-state) echo "$3" >"$2"; echo "$*" >>log ;;
    esac"#;

fn board() -> (Scratch, Bootloader) {
    let scratch = Scratch::new();
    for (file, content) in [("primary", "A\n"), ("A", "good\n"), ("B", "good\n"), ("broken", "")] {
        scratch.write(file, content);
    }
    let command = ["/bin/sh", "-c", SCRIPT, "backend"];
    let loader =
        scratch.bootloader(json!({"custom": {"command": command, "stateDir": "/data/state"}}));
    (scratch, loader)
}

#[test]
fn each_change_is_said_in_the_verbs_of_rauc() {
    for (last, verbs) in [
        (BootChange::Confirm(attempt()), "set-state B good\n"),
        (abandon("unhealthy"), "set-primary A\nset-state B bad\n"),
    ] {
        let (scratch, loader) = board();
        for (boot, change, verbs) in [
            (old_boot(), BootChange::Disable(Slot::B), "set-state A good\nset-state B bad\n"),
            (old_boot(), BootChange::Try(attempt()), "set-state A good\nset-primary B\n"),
            (trial_boot(), BootChange::MarkGood, ""),
            (trial_boot(), last, verbs),
        ] {
            scratch.write("log", "");
            let state = scratch.apply(&loader, &boot, change);
            assert_eq!(String::from_utf8(scratch.read("log")).unwrap(), verbs);
            assert_eq!(loader.state(), state);
        }
    }
}

#[test]
fn a_change_that_stopped_halfway_is_finished_by_repeating_it() {
    let (scratch, loader) = board();
    scratch.write("broken", "set-primary");
    let arm = || scratch.apply(&loader, &old_boot(), BootChange::Try(attempt()));
    assert_says(arm(), &["`/bin/sh set-primary B` failed", "no space left"]);
    assert_eq!(loader.state().unwrap().marker.unwrap().outcome, TrialOutcome::Pending);

    scratch.write("broken", "");
    arm().unwrap();
    assert_eq!(loader.state().unwrap().next(), Some(Slot::B));
}

#[test]
fn an_abandoned_slot_is_set_bad_even_if_its_spent_try_already_reads_so() {
    let (scratch, loader) = board();
    scratch.apply(&loader, &old_boot(), BootChange::Try(attempt())).unwrap();
    scratch.write("B", "bad");
    assert_eq!(loader.state().unwrap().slots.b, SlotState::TriesExhausted);
    scratch.write("log", "");
    scratch.apply(&loader, &trial_boot(), abandon("")).unwrap();
    assert_eq!(scratch.read("log"), b"set-primary A\nset-state B bad\n");
}

#[test]
fn an_answer_that_is_not_understood_is_an_error() {
    let (scratch, loader) = board();
    scratch.write("B", "fine");
    assert_says(loader.state(), &["get-state", "\"fine\"", "good or bad"]);
}

#[test]
fn a_state_directory_inside_a_slot_is_reported() {
    let (scratch, loader) = board();
    let root = "1 0 8:2 / / rw - ext4 /dev/sda2 rw\n";
    scratch.write("proc/1/mountinfo", root);
    assert_says(loader.inspect(), &["/data/state", "data partition"]);
    scratch.write("proc/1/mountinfo", format!("{root}2 1 8:4 / /data rw - ext4 /dev/sda4 rw"));
    assert_eq!(loader.inspect(), Ok(vec![]));
}
