//! The lock that `fw_printenv` and `fw_setenv` hold while they use the environment.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::error::cannot;
use crate::{Error, Host};

const PATH: &str = "/var/lock/fw_printenv.lock";

/// `fw_setenv` needs a fraction of this. The wait has a limit, so that a program which hangs with
/// the lock cannot keep the guard from leaving a bad slot.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Waits for the lock, which lasts until the file is closed.
///
/// It gives `None` if the host has no place for the file, as early in a boot. Nobody else can hold
/// the lock then either.
pub(super) fn take(host: &Host, timeout: Duration) -> Result<Option<File>, Error> {
    let open = |path| File::open(&path).or_else(|_| File::create(&path));
    let Ok(file) = host.resolve(PATH).and_then(open) else { return Ok(None) };
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) if started.elapsed() < timeout => {
                thread::sleep(Duration::from_millis(25));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Bootloader(format!(
                    "another program has held {PATH} for {}s, so U-Boot's environment was not \
                     written: look for an fw_setenv or an updater that hangs",
                    timeout.as_secs()
                )));
            }
            Err(TryLockError::Error(cause)) => {
                return Err(cannot(Error::Bootloader, "lock", Path::new(PATH))(cause));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{Scratch, assert_says};

    #[test]
    fn a_holder_that_hangs_is_named_when_the_time_is_up() {
        let scratch = Scratch::new();
        scratch.write("run/lock/.keep", "");
        scratch.link("var/lock", "/run/lock");
        let _held = take(&scratch.host, Duration::ZERO).unwrap().expect("there is a lock file");
        assert_says(take(&scratch.host, Duration::ZERO), &[PATH, "fw_setenv"]);
    }
}
