//! Custom back ends for a Raspberry Pi, whose firmware tries the other slot for one boot.

use serde_json::json;

use super::{Scratch, abandon, assert_says, attempt};
use crate::{Attempt, Boot, BootChange, Bootloader, Slot};

/// `set-primary` arms one boot, and `set-state good` makes a slot the default. Public scripts come
/// in two kinds. One keeps no state, and calls every slot bad but the running one. The other keeps
/// it in files, and refuses `good` for any slot but the armed one during a trial's boot.
const SCRIPT: &str = r#"
    cd "$HOST_ROOT"
    case $1 in
    get-primary) cat default ;;
    set-primary) echo "$2" >armed ;;
    get-state)
        if [ "$0" = stateless ]; then good="$(cat running)"; else good="$(ls good)"; fi
        case $good in *$2*) echo good ;; *) echo bad ;; esac ;;
    set-state)
        if [ "$3" = bad ]; then rm -f "good/$2"; exit; fi
        if [ "$0" = stateful ] && [ -e tried ] && [ -e armed ]; then [ "$(cat armed)" = "$2" ] || exit 1; fi
        : >"good/$2"; echo "$2" >default ;;
    esac"#;

/// Its boot names are the numbers of the boot partitions.
struct Pi {
    scratch: Scratch,
    loader: Bootloader,
    boot: Boot,
}

impl Pi {
    fn new(kind: &str) -> Self {
        let scratch = Scratch::new();
        for (file, content) in [("default", "2\n"), ("running", "2\n"), ("good/2", "")] {
            scratch.write(file, content);
        }
        let config =
            json!({"custom": {"command": ["/bin/sh", "-c", SCRIPT, kind], "stateDir": "/data"}});
        let loader = scratch.bootloader_with_names(config, ["2", "3"]);
        Self { scratch, loader, boot: super::old_boot() }
    }

    fn apply(&self, change: BootChange) {
        self.scratch.apply(&self.loader, &self.boot, change).unwrap();
    }

    /// Stages and arms the idle slot as the agent does, which repeats the write before it reboots.
    fn arm(&self, id: &str) -> Attempt {
        let attempt =
            Attempt { slot: self.boot.slot.other(), id: id.into(), boot_id: self.boot.id.clone() };
        self.apply(BootChange::Disable(attempt.slot));
        self.apply(BootChange::Try(attempt.clone()));
        self.apply(BootChange::Try(attempt.clone()));
        attempt
    }

    /// The firmware's part, and then the guard's.
    fn reboot(&mut self) -> Slot {
        let path = |name| self.scratch.path(name);
        std::fs::remove_file(path("tried")).ok();
        let is_try = std::fs::rename(path("armed"), path("tried")).is_ok();
        let partition = self.scratch.read(if is_try { "tried" } else { "default" });
        self.scratch.write("running", &partition);
        let slot = if partition == b"2\n" { Slot::A } else { Slot::B };
        self.boot = Boot { slot, id: format!("{}x", self.boot.id) };
        self.apply(BootChange::MarkGood);
        slot
    }

    fn upgrade(&mut self, id: &str) {
        let attempt = self.arm(id);
        assert_eq!(self.reboot(), attempt.slot);
        self.apply(BootChange::Confirm(attempt));
    }
}

#[test]
fn two_upgrades_in_a_row_are_both_kept() {
    for kind in ["stateless", "stateful"] {
        let mut pi = Pi::new(kind);
        pi.upgrade("first");
        pi.upgrade("second");
        assert_eq!([pi.reboot(), pi.reboot()], [Slot::A; 2], "{kind}");
    }
}

#[test]
fn after_a_rollback_the_node_stays_on_its_slot() {
    let mut pi = Pi::new("stateful");
    pi.upgrade("first");
    pi.apply(BootChange::RollBack);
    assert_eq!([pi.reboot(), pi.reboot(), pi.reboot()], [Slot::A; 3]);
}

#[test]
fn a_trial_can_be_abandoned_though_its_way_back_reads_as_bad() {
    for kind in ["stateless", "stateful"] {
        let mut pi = Pi::new(kind);
        pi.arm(&attempt().id);
        assert_eq!(pi.reboot(), Slot::B);
        pi.apply(abandon("unhealthy"));
        assert_eq!([pi.reboot(), pi.reboot()], [Slot::A; 2], "{kind}");
    }
}

#[test]
fn a_second_trial_can_be_called_off_before_its_reboot() {
    let mut pi = Pi::new("stateful");
    pi.upgrade("first");
    let attempt = pi.arm("second");
    pi.apply(BootChange::Abandon { attempt, cause: "no reboot".into() });
    assert_eq!(pi.loader.state().unwrap().next(), Some(Slot::B));
}

#[test]
fn a_slot_that_is_overwritten_after_a_switch_was_called_off_does_not_become_the_default() {
    for kind in ["stateless", "stateful"] {
        let mut pi = Pi::new(kind);
        pi.upgrade("first");
        let attempt = pi.arm("switch-1");
        pi.apply(BootChange::Abandon { attempt, cause: "no reboot".into() });
        pi.apply(BootChange::Disable(Slot::A));
        assert_eq!([pi.reboot(), pi.reboot()], [Slot::A, Slot::B], "{kind}");
    }
}

#[test]
fn a_primary_slot_of_another_name_is_refused_before_any_write() {
    let pi = Pi::new("stateless");
    pi.scratch.write("default", "system0\n");
    let result = pi.scratch.apply(&pi.loader, &pi.boot, BootChange::MarkGood);
    assert_says(result, &["\"system0\"", "2 or 3", "bootName"]);
    assert_eq!(pi.scratch.read("default"), b"system0\n");
}
