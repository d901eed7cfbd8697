//! The part of `doctor` for a host with no configuration: it looks for that of RAUC or Mender,
//! and at the partition table.

use std::path::Path;

use anyhow::Result;
use osupgrade_boot::Host;

use crate::{
    config::DEFAULT_CONFIG,
    suggestion::{self, Suggestion},
};

/// RAUC takes the first that has a `system.conf`.
const RAUC_DIRECTORIES: [&str; 3] = ["/etc/rauc", "/run/rauc", "/usr/lib/rauc"];
/// Mender reads both, and the second counts more.
const MENDER_FILES: [&str; 2] = ["/var/lib/mender/mender.conf", "/etc/mender/mender.conf"];

pub(super) fn print(host: &Host) -> Result<()> {
    match from_rauc(host).or_else(|| from_mender(host)).or_else(|| from_sysupdate(host)) {
        None => {}
        Some((source, Err(why))) => println!("\nNo configuration follows from {source}: {why}\n"),
        Some((source, Ok(Suggestion { config, caveats }))) => {
            println!("\n# Suggested from {source}. Check it, and save it as {DEFAULT_CONFIG}.");
            caveats.iter().for_each(|caveat| println!("# Note: {caveat}."));
            println!("{}", serde_saphyr::to_string(&config)?);
        }
    }
    Ok(())
}

fn from_rauc(host: &Host) -> Option<(String, Result<Suggestion, String>)> {
    RAUC_DIRECTORIES.into_iter().find_map(|directory| {
        let path = format!("{directory}/system.conf");
        let suggestion = suggestion::from_rauc(&host.read_text(&path).ok()?, Path::new(directory));
        Some((path, suggestion))
    })
}

fn from_mender(host: &Host) -> Option<(String, Result<Suggestion, String>)> {
    let found =
        MENDER_FILES.into_iter().filter_map(|path| Some((path, host.read_text(path).ok()?)));
    let (paths, texts): (Vec<&str>, Vec<String>) = found.unzip();
    let texts = Vec::from_iter(texts.iter().map(String::as_str));
    let has_uboot = host.read_text("/etc/fw_env.config").is_ok();
    (!paths.is_empty()).then(|| (paths.join(" and "), suggestion::from_mender(&texts, has_uboot)))
}

fn from_sysupdate(host: &Host) -> Option<(String, Result<Suggestion, String>)> {
    let (disk, partitions) = osupgrade_boot::system_partitions(host)?;
    let has_entries =
        |esp: &&str| host.resolve(format!("{esp}/EFI/Linux")).is_ok_and(|path| path.is_dir());
    let esp = ["/boot", "/efi", "/boot/efi"].into_iter().find(has_entries);
    Some((
        format!("the partitions of {}", disk.display()),
        suggestion::from_sysupdate(&partitions, esp)?,
    ))
}
