//! `--urgent`, which `start` and `rollback` share.

use osupgrade_api::{OSUpgradeSpec, Urgent};
use osupgrade_catalog::Version;

#[derive(clap::Args)]
pub(crate) struct UrgentFlag {
    /// Do not wait for a maintenance window or the end of a freeze. The reason goes into the history
    #[arg(id = "urgent", long = "urgent", value_name = "REASON", value_parser = reason)]
    pub reason: Option<String>,
}

impl UrgentFlag {
    /// What `spec.urgent` becomes when `target` is set. Without the flag it stays only if it is for
    /// that very version, so that it cannot come into force again with a later return to its own.
    pub(crate) fn applied_to(&self, spec: &OSUpgradeSpec, target: &Version) -> Option<Urgent> {
        match self.reason.clone() {
            Some(reason) => Some(Urgent { version: target.to_string(), reason }),
            None => spec.urgent.clone().filter(|old| old.version.parse().as_ref() == Ok(target)),
        }
    }
}

/// The end of the line that tells the user what a command has done.
pub(crate) fn outcome(urgent: Option<&Urgent>) -> String {
    let note = |urgent: &Urgent| {
        format!("; {} is urgent, so no window or freeze holds it", urgent.version)
    };
    urgent.map(note).unwrap_or_default()
}

fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        0 => Err("say why it is urgent, as in --urgent CVE-2026-1234".into()),
        1..=Urgent::MAX_REASON_CHARS => Ok(text.trim().into()),
        _ => Err(format!("a reason has at most {} characters", Urgent::MAX_REASON_CHARS)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_neither_blank_nor_longer_than_the_api_server_allows() {
        assert_eq!(reason(" CVE-2026-1234\n").unwrap(), "CVE-2026-1234");
        assert!(reason(&"é".repeat(256)).is_ok());
        assert!(reason(&"é".repeat(257)).is_err());
        assert!(reason(" ").is_err());
    }
}
