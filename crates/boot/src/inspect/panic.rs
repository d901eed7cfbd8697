//! Whether a kernel that panics resets the machine. The bootloader can only fall back on a reset.

use crate::{Finding, Hazard, Host};

pub(super) fn check(host: &Host) -> Option<Finding> {
    let is_zero = |seconds: &str| seconds.trim().parse() == Ok(0_i64);
    let current = host.read_text("/proc/sys/kernel/panic").ok()?;
    // The kubelet sets kernel.panic to 10 when it starts, so on a node the current value says
    // nothing about a panic early in the boot, which is when a bad image has one.
    let line = host.command_line().unwrap_or_default();
    let problem = if line.value("panic").is_none_or(is_zero) {
        "a kernel that panics as it boots will hang, not fall back: add panic=10 to its command line"
    } else if is_zero(&current) {
        "kernel.panic is 0, so a kernel that panics will hang, not fall back: remove the sysctl \
         setting that overrides the command line"
    } else {
        return None;
    };
    Some(Finding::hazard(Hazard::HangsOnPanic, problem))
}
