//! What the agent and the guard leave for each other under the host's `/run`.

use std::{
    fs::{self, File},
    io,
    time::Duration,
};

use osupgrade_boot::Host;

const DIRECTORY: &str = "/run/osupgrade";
const FILE: &str = "judging";
const GOOD: &str = "good";

/// Notes that this boot was marked good. If the bootloader's variables later become unreadable,
/// this keeps the agent and the guard from taking the boot for a trial, and rebooting.
pub(crate) fn mark_good(host: &Host) -> io::Result<()> {
    fs::write(host.resolve(DIRECTORY)?.join(GOOD), "")
}

pub(crate) fn is_good(host: &Host) -> bool {
    host.resolve(DIRECTORY).is_ok_and(|directory| directory.join(GOOD).exists())
}

/// Tells the guard that an agent is judging this trial boot, and by when it will have decided. The
/// guard then waits, because only the agent can tell a bad image from an outage of the API server.
///
/// It is a file lock, so it ends when the agent dies.
#[derive(Debug)]
pub(crate) struct TrialDeadline {
    _locked: File,
}

impl TrialDeadline {
    /// `deadline` is an uptime.
    pub(crate) fn announce(host: &Host, deadline: Duration) -> io::Result<Self> {
        let directory = host.resolve(DIRECTORY)?;
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(FILE), deadline.as_secs().to_string())?;
        let file = File::open(directory.join(FILE))?;
        file.lock_shared()?;
        Ok(Self { _locked: file })
    }

    /// The uptime by which a running agent will have decided, if there is one.
    pub(crate) fn read(host: &Host) -> Option<Duration> {
        let path = host.resolve(DIRECTORY).ok()?.join(FILE);
        File::open(&path).ok()?.try_lock().err()?;
        fs::read_to_string(path).ok()?.parse().ok().map(Duration::from_secs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_ends_with_the_agent() {
        let root = tempfile::tempdir().unwrap();
        let (host, deadline) = (Host::new(root.path()), Duration::from_secs(70));
        assert_eq!(TrialDeadline::read(&host), None);
        let trial_deadline = TrialDeadline::announce(&host, deadline).unwrap();
        assert_eq!(TrialDeadline::read(&host), Some(deadline));
        drop(trial_deadline);
        assert_eq!(TrialDeadline::read(&host), None);
    }
}
