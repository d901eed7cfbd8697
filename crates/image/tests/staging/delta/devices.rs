//! Slots that are block devices.

use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::process::Command;

use super::*;

struct Loop(String);

impl Loop {
    /// Puts a device in the place of one of the site's slots, with the same content.
    fn over(site: &Site, slot: &str) -> Self {
        let file = site.path(&format!("{slot}.disk"));
        fs::rename(site.path(slot), &file).unwrap();
        let output = Command::new("losetup").args(["--find", "--show"]).arg(file).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let device = Self(String::from_utf8(output.stdout).unwrap().trim().to_owned());
        symlink(&device.0, site.path(slot)).unwrap();
        device
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.0]).status();
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn needs_root_zeros_replace_old_data_and_a_slot_in_use_is_still_read() {
    let image = [file(1, 100), vec![0; 1200 * BLOCK], file(2, 100), vec![7; 700]].concat();
    for has_index in [true, false] {
        let mut site = Site::new(&image, &[]).await;
        site.set_running(&file(2, 100));
        site.source.index.take_if(|_| !has_index);
        site.set_idle(&vec![0xee; 1500 * BLOCK]);
        let _devices = [Loop::over(&site, "idle"), Loop::over(&site, "running")];
        // As a mount holds it.
        let exclusive = rustix::fs::OFlags::EXCL.bits().cast_signed();
        let mut options = fs::File::options();
        let _held = options.read(true).custom_flags(exclusive).open(site.path("running")).unwrap();
        site.assert_stages().await;
        assert_eq!(site.downloaded().0, if has_index { 100 } else { 200 });
    }
}
