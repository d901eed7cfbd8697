//! Saves what a release has stored in mid-rollout, which is how its fixtures are made.

use std::fs;
use std::path::PathBuf;

use osupgrade_testbed::{Bed, Machine, NAMESPACE};

const HOST_FILES: [&str; 7] = [
    "boot/grub/grubenv",
    "etc/os-release",
    "proc/cmdline",
    "proc/sys/kernel/random/boot_id",
    "run/osupgrade/good",
    "run/osupgrade/judging",
    "run/osupgrade/staged.json",
];

/// Does nothing unless `OSUPGRADE_CAPTURE` names a directory.
pub(super) async fn if_asked(bed: &Bed, hosts: &[&Machine]) {
    let Some(directory) = std::env::var_os("OSUPGRADE_CAPTURE").map(PathBuf::from) else { return };
    let save = |name: &str, content: &[u8]| {
        fs::create_dir_all(directory.join(name).parent().unwrap()).unwrap();
        fs::write(directory.join(name), content).unwrap();
    };
    for (file, objects) in [
        ("osupgrades", "osupgrades"),
        ("osupgradeprogresses", "osupgradeprogresses"),
        ("nodes", "nodes"),
        ("locks", "configmap/osupgrade-claims"),
    ] {
        let get = ["get", objects, "--namespace", NAMESPACE, "--output=yaml"];
        save(&format!("objects/{file}.yaml"), bed.kubectl(&get).await.success().as_bytes());
    }
    for host in hosts {
        let name = host.name();
        for file in HOST_FILES {
            if let Ok(content) = fs::read(host.host_path(file)) {
                save(&format!("hosts/{name}/{file}"), &content);
            }
        }
        let status = host.host_command(&["status"]).await.success();
        save(&format!("hosts/{name}/status.txt"), status.as_bytes());
    }
}
