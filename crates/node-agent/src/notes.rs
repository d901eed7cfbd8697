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

/// Notes that this boot has its try back, for whoever cannot read the variables later.
pub(crate) fn mark_good(host: &Host) -> io::Result<()> {
    fs::write(host.resolve(DIRECTORY)?.join(GOOD), "")
}

pub(crate) fn is_good(host: &Host) -> bool {
    host.resolve(DIRECTORY).is_ok_and(|directory| directory.join(GOOD).exists())
}

/// Held by an agent on a trial boot, and ends with its process. The guard leaves the trial to the
/// one that can tell a bad image from an outage of the API server.
#[derive(Debug)]
pub(crate) struct Presence {
    _locked: File,
}

impl Presence {
    /// Promises a verdict by the uptime `deadline`.
    pub(crate) fn announce(host: &Host, deadline: Duration) -> io::Result<Self> {
        let directory = host.resolve(DIRECTORY)?;
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(FILE), deadline.as_secs().to_string())?;
        let file = File::open(directory.join(FILE))?;
        file.lock_shared()?;
        Ok(Self { _locked: file })
    }

    /// The uptime by which a running agent will have decided, if there is one.
    pub(crate) fn deadline(host: &Host) -> Option<Duration> {
        let path = host.resolve(DIRECTORY).ok()?.join(FILE);
        File::open(&path).ok()?.try_lock().err()?;
        fs::read_to_string(path).ok()?.parse().ok().map(Duration::from_secs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_promise_ends_with_the_agent() {
        let root = tempfile::tempdir().unwrap();
        let (host, deadline) = (Host::new(root.path()), Duration::from_secs(70));
        assert_eq!(Presence::deadline(&host), None);
        let presence = Presence::announce(&host, deadline).unwrap();
        assert_eq!(Presence::deadline(&host), Some(deadline));
        drop(presence);
        assert_eq!(Presence::deadline(&host), None);
    }
}
