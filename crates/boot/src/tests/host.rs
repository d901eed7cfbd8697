use std::path::Path;
use std::time::Duration;

use osupgrade_catalog::{Checksum, DigestSource, PartName, StagedPart, StagedRelease};
use proptest::prelude::*;

use super::{Scratch, assert_says, seeded};
use crate::{Argv, CommandFailure, Inhibitors, Slot, check_reboot, reboot};

fn shell(script: &str) -> Argv {
    Argv::try_from(["/bin/sh", "-c", script].map(String::from).to_vec()).unwrap()
}

#[test]
fn symlinks_lead_where_they_would_on_the_host() {
    let scratch = Scratch::new();
    scratch.link("dev/disk/by-partlabel/relative", "../../a");
    scratch.link("absolute", "/dev/disk");
    scratch.link("climbing", "../../../../dev/a");
    scratch.link("loop", "/loop");
    for path in ["/absolute/by-partlabel/relative", "climbing", "/../dev/./a"] {
        assert_eq!(scratch.host.resolve(path).unwrap(), scratch.path("dev/a"), "{path}");
    }
    assert!(scratch.host.resolve("/loop").is_err());
}

#[test]
fn os_release_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let utf16 =
        "\u{feff}IMAGE_VERSION=1.10\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "ID=debian\nIMAGE_VERSION=1.10\n",
        "\u{feff}IMAGE_VERSION=\"1.10\"\r\n\r\n",
        "ID=x\rIMAGE_VERSION='1.10'",
        "  export IMAGE_VERSION = 1.10  # nightly",
        "IMAGE_VERSION=1.9\n#IMAGE_VERSION=2\nIMAGE_VERSION=1.10\nOLD_IMAGE_VERSION=3",
        "image_version=“1.10”",
    ];
    for bytes in texts.map(Vec::from).into_iter().chain([utf16]) {
        scratch.write("usr/lib/os-release", &bytes);
        assert_eq!(scratch.host.version("IMAGE_VERSION"), Ok("1.10".into()), "{bytes:?}");
    }
}

#[test]
fn a_missing_version_is_never_guessed() {
    let scratch = Scratch::new();
    assert_says(scratch.host.version("V"), &["cannot read /etc/os-release"]);
    for (text, says) in [("VERSION_ID=12", "versionKey"), ("V=\"\"", "empty"), ("V=\"1", "quote")] {
        scratch.write("etc/os-release", text);
        assert_says(scratch.host.version("V"), &["/etc/os-release", says]);
    }
}

#[test]
fn uptime_is_the_first_number() {
    let scratch = Scratch::new();
    scratch.write("proc/uptime", "61.50 99.00\n");
    assert_eq!(scratch.host.uptime(), Ok(Duration::from_millis(61_500)));
    scratch.write("proc/uptime", "-1");
    assert_says(scratch.host.uptime(), &["not seconds"]);
}

#[test]
fn the_lock_has_one_holder() {
    let scratch = Scratch::new();
    let held = scratch.host.try_lock().unwrap().unwrap();
    assert!(scratch.host.try_lock().unwrap().is_none());
    drop(held);
    assert!(scratch.host.try_lock().unwrap().is_some());
}

#[test]
fn what_is_staged_is_known_until_it_is_erased_or_the_host_reboots() {
    let scratch = Scratch::new();
    let (host, state_dir) = (&scratch.host, Path::new("/data/osupgrade"));
    let part = |source| StagedPart { digest: [2; 32].into(), size: 7, source };
    let mut staged = StagedRelease::of_root([1; 32].into(), part(DigestSource::File));
    staged.parts.insert(PartName::uki(), part(DigestSource::Index([3; 32].into())));
    let lock = host.try_lock().unwrap().unwrap();
    let known = |slot| [host.staged(slot), host.recorded(state_dir, slot)];

    host.record_staged(&lock, Some(state_dir), Slot::B, &staged).unwrap();
    assert_eq!(known(Slot::B), [Some(staged.clone()), Some(staged.clone())]);
    assert_eq!(known(Slot::A), [None, None]);
    host.erase_staged(&lock, Some(state_dir)).unwrap();
    assert_eq!(known(Slot::B), [None, None]);

    staged.parts.remove("root");
    host.record_staged(&lock, Some(state_dir), Slot::B, &staged).unwrap();
    scratch.write("proc/sys/kernel/random/boot_id", "boot-2");
    assert_eq!(known(Slot::B), [None, Some(staged)]);
}

#[test]
fn the_record_of_a_single_image_is_spelled_as_in_the_first_release() {
    let scratch = Scratch::new();
    let (sum, lock) = (Checksum::from([1; 32]), scratch.host.try_lock().unwrap().unwrap());
    for (witness, source) in [
        (String::new(), DigestSource::File),
        (r#","witness":"status""#.into(), DigestSource::Status),
        (format!(r#","witness":"{sum}""#), DigestSource::Index(sum)),
    ] {
        let text = format!(
            r#"{{"bootID":"boot-1","slot":"b","checksum":"{sum}","digest":"{sum}","size":7{witness}}}"#
        );
        scratch.write("run/osupgrade/staged.json", &text);
        let staged = StagedRelease::of_root(sum, StagedPart { digest: sum, size: 7, source });
        assert_eq!(scratch.host.staged(Slot::B).as_ref(), Some(&staged));
        scratch.host.record_staged(&lock, None, Slot::B, &staged).unwrap();
        assert_eq!(scratch.read("run/osupgrade/staged.json"), text.as_bytes());
    }
}

#[test]
fn the_reboot_command_is_told_not_to_skip_the_firmware_and_its_failure_is_quoted() {
    let scratch = Scratch::new();
    let reboot = |script| reboot(&scratch.host, Some(&shell(script)), Inhibitors::Respect);
    let skipped = "$SYSTEMCTL_SKIP_AUTO_KEXEC $SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT";
    let script = format!("echo {skipped} > \"$HOST_ROOT/request\"");
    reboot(&script).unwrap();
    assert_eq!(scratch.read("request"), b"1 1\n");
    let refused = reboot("echo inhibited >&2; exit 3");
    assert_says(refused, &["/bin/sh", "exit status: 3", "inhibited"]);
}

#[test]
fn a_reboot_that_could_not_work_is_found_out_beforehand() {
    let host = &Scratch::new().host;
    let argv = |program: &str| Argv::try_from(vec![program.to_owned()]).unwrap();
    assert_eq!(check_reboot(host, Some(&argv("sh"))), Ok(()));
    assert_says(check_reboot(host, Some(&argv("/no/such"))), &["/no/such", "not a program"]);
    assert_says(check_reboot(host, None), &["not the root of process 1", "hostPID"]);
}

#[test]
fn a_command_that_hangs_is_ended() {
    let failure = shell("sleep 600").run(&Scratch::new().host, Duration::ZERO).unwrap_err();
    assert!(matches!(failure, CommandFailure::TimedOut(_)));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_quoted_version_comes_back_whatever_is_around_it(
        version in "[!-~]([ -~]{0,20}[!-~])?",
        noise in "[^V]{0,80}",
    ) {
        let scratch = Scratch::new();
        let quoted = version.replace('\\', r"\\").replace('"', "\\\"");
        scratch.write("etc/os-release", format!("{noise}\nV=\"{quoted}\"\n{noise}"));
        prop_assert_eq!(scratch.host.version("V"), Ok(version));
    }
}
