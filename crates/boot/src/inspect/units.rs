//! The systemd units that decide the fate of a trial boot: the guard, and other updaters.
//!
//! This reads the unit directories, since the agent's container has no `systemctl`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::{Finding, Hazard, Host};

/// In order of precedence. `/run/systemd/system` is left out: what is enabled there is gone after
/// the reboot.
const DIRECTORIES: [&str; 6] = [
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// A program, and the argument with which it has the effect that we look for.
type Invocation = (&'static str, &'static str);

const GUARD: [Invocation; 1] = [("osupgrade-agent", "guard")];
const OTHER_UPDATERS: [Invocation; 5] = [
    ("rauc", "mark-good"),
    ("mender", "daemon"),
    ("mender", "commit"),
    ("mender-update", "daemon"),
    ("mender-update", "commit"),
];

const SYSUPDATE: &str = "systemd-sysupdate.timer";

pub(super) fn check(host: &Host) -> Vec<Finding> {
    if !host.runs_systemd() {
        return Vec::new();
    }
    let services = enabled_services(host);
    let running = |wanted: &'static [Invocation]| {
        services.iter().filter(move |name| starts_one_of(&unit_text(host, name), wanted))
    };
    let guard = match running(&GUARD).next() {
        Some(name) => Finding::ok(format!("{name} is enabled")),
        None => Finding::hazard(
            Hazard::NoGuard,
            "no enabled unit runs `osupgrade-agent guard`, so a system that never starts the agent \
             would not be left: install and enable osupgrade-guard.service",
        ),
    };
    let sysupdate = services
        .iter()
        .filter(|name| *name == SYSUPDATE && is_available(host, name) && has_transfers(host));
    let overwriting = sysupdate.map(|name| {
        let message = format!("{name} is enabled, and would write the idle slot too: mask it");
        Finding::hazard(Hazard::OtherUpdater, message)
    });
    let others = running(&OTHER_UPDATERS).map(|name| {
        let message = format!(
            "{name} is enabled, and would keep a new system before it has been checked: mask it"
        );
        Finding::hazard(Hazard::OtherUpdater, message)
    });
    others.chain(overwriting).chain([guard]).collect()
}

/// Whether systemd has such a unit, and it is not masked.
pub(crate) fn is_available(host: &Host, name: &str) -> bool {
    !unit_text(host, name).is_empty()
}

pub(crate) fn is_enabled(host: &Host, name: &str) -> bool {
    is_available(host, name) && enabled_services(host).contains(name)
}

/// Distributions enable the timer by default, and it does nothing without these.
fn has_transfers(host: &Host) -> bool {
    ["/etc", "/run", "/usr/lib"]
        .iter()
        .any(|top| !names_in(host, &format!("{top}/sysupdate.d")).is_empty())
}

/// The units that another unit wants or requires, which is what `systemctl enable` arranges.
fn enabled_services(host: &Host) -> BTreeSet<String> {
    let is_list = |name: &String| name.ends_with(".wants") || name.ends_with(".requires");
    let lists = DIRECTORIES.iter().flat_map(|directory| {
        let names = names_in(host, directory).into_iter().filter(is_list);
        names.map(move |name| format!("{directory}/{name}"))
    });
    lists
        .flat_map(|list| names_in(host, &list))
        .filter(|name| name.ends_with(".service") || name == SYSUPDATE)
        .collect()
}

fn names_in(host: &Host, directory: &str) -> Vec<String> {
    let entries = host.resolve(directory).and_then(fs::read_dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

/// The unit's file. That of a masked unit is a link to `/dev/null`, and so is empty.
fn unit_text(host: &Host, name: &str) -> String {
    let exists = |directory: &&&str| {
        host.resolve(directory).is_ok_and(|path| path.join(name).symlink_metadata().is_ok())
    };
    let path = DIRECTORIES.iter().find(exists).map(|directory| Path::new(directory).join(name));
    path.and_then(|path| host.read_text(path).ok()).unwrap_or_default()
}

fn starts_one_of(unit: &str, wanted: &[Invocation]) -> bool {
    let unit = unit.replace("\\\n", " ");
    unit.lines().filter(|line| line.trim_start().starts_with("ExecStart")).any(|line| {
        // Splitting at slashes leaves a program's name without its directory.
        let words = line.split(|c: char| c.is_whitespace() || "/=\"';".contains(c));
        // systemd takes a `-` before a program, and older Mender clients one before a command.
        let words: Vec<_> = words.map(|word| word.trim_start_matches('-')).collect();
        wanted.iter().any(|(program, argument)| words.contains(program) && words.contains(argument))
    })
}
