//! The write protection of an eMMC's boot areas, such as `/dev/mmcblk0boot1`.
//!
//! The kernel turns it on at each boot, and `fw_setenv` after each of its writes. So it has to be
//! lifted for each write of ours.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Host;

/// A device's `force_ro` switch in sysfs, which was found to be on.
pub(super) struct ForceRo(PathBuf);

impl ForceRo {
    /// `device` is a path with its symlinks resolved, so that it ends in the kernel's name.
    pub(super) fn of(host: &Host, device: &Path) -> Option<Self> {
        let switch = Path::new("/sys/class/block").join(device.file_name()?).join("force_ro");
        let is_on = host.read_text(&switch).ok()?.trim() == "1";
        host.resolve(switch).ok().filter(|_| is_on).map(Self)
    }

    pub(super) fn check_can_lift(&self) -> io::Result<()> {
        File::options().write(true).open(&self.0).map(drop).map_err(explain)
    }

    /// Runs `write` with the protection off, and turns it on again even if that fails.
    pub(super) fn lifted(&self, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        fs::write(&self.0, "0").map_err(explain)?;
        let written = write();
        // The environment has changed by now, and to report a failure would say that it has not.
        if let Err(error) = fs::write(&self.0, "1") {
            tracing::warn!(%error, "cannot set {} again", self.0.display());
        }
        written
    }
}

fn explain(cause: io::Error) -> io::Error {
    io::Error::other(format!("its force_ro in /sys is set, and cannot be cleared: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Scratch;

    #[test]
    fn the_protection_is_off_during_the_write_alone_even_one_that_fails() {
        let (scratch, switch) = (Scratch::new(), "sys/class/block/mmcblk0boot1/force_ro");
        let value = || scratch.host.read_text(switch).unwrap();
        let find = || ForceRo::of(&scratch.host, Path::new("/host/dev/mmcblk0boot1"));
        scratch.write(switch, "1\n");

        let result = find().unwrap().lifted(|| Err(io::Error::other(value())));

        assert_eq!((result.unwrap_err().to_string(), value()), ("0".into(), "1".into()));
        scratch.write(switch, "0\n");
        assert!(find().is_none(), "a switch that is off is left off");
    }
}
