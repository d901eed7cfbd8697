//! The configuration that another updater's files imply. `doctor` prints it for a person to check,
//! and nothing ever acts on it.

mod sysupdate;

use std::{collections::BTreeMap, path::Path};

use osupgrade_catalog::{IniSections, PartName, decode_ini};
use serde_json::{Value, json};

pub(crate) use self::sysupdate::from_sysupdate;

/// RAUC's types of slot that are on raw flash.
const RAW_FLASH: [&str; 5] = ["nand", "nor", "ubivol", "ubifs", "jffs2"];

#[derive(Debug, PartialEq)]
pub(crate) struct Suggestion {
    /// The keys `slots` and, if it can be told, `bootloader`.
    pub(crate) config: Value,
    /// What the reader has to settle before using it.
    pub(crate) caveats: Vec<String>,
}

/// `directory` holds the `system.conf`. RAUC takes relative paths from there.
pub(crate) fn from_rauc(system_conf: &str, directory: &Path) -> Result<Suggestion, String> {
    let sections = decode_ini(system_conf)?;
    let key = |section: &str, name: &str| sections.get(section)?.get(name);
    let path = |section: &str, name: &str| key(section, name).map(|path| directory.join(path));
    let [a, b] = root_slots(&sections)?;
    let device = |section: &str| {
        if key(section, "readonly").is_some_and(|value| value == "true") {
            return Err(format!("its [{section}] is read-only"));
        }
        if let Some(kind) = key(section, "type").filter(|kind| RAW_FLASH.contains(&kind.as_str())) {
            return Err(format!("its [{section}] is of the type {kind}, and not a block device"));
        }
        path(section, "device").ok_or(format!("its [{section}] has no device"))
    };
    let slot = |parent: &str, usual_name: &str| {
        let is_child = |section: &&String| {
            key(section, "parent").map(String::as_str) == parent.strip_prefix("slot.")
        };
        let children = Vec::from_iter(sections.keys().filter(is_child).map(String::as_str));
        let mut slot = json!({});
        for section in children.iter().copied().chain([parent]) {
            let class = section.split('.').nth(1).unwrap_or_default();
            let part =
                PartName::of_rauc_class(class).map_err(|why| format!("[{section}]: {why}"))?;
            let part = if children.is_empty() { PartName::root() } else { part };
            slot[part.as_str()] = json!(device(section)?);
        }
        if let Some(name) = key(parent, "bootname").filter(|name| *name != usual_name) {
            slot["bootName"] = json!(name);
        }
        Ok::<_, String>(slot)
    };
    let mut config = json!({"slots": {"a": slot(a, "A")?, "b": slot(b, "B")?}});
    let mut caveats = Vec::new();
    match key("system", "bootloader").map_or("", String::as_str) {
        "grub" => {
            let env = path("system", "grubenv").unwrap_or("/boot/grub/grubenv".into());
            config["bootloader"] = json!({"grub": {"env": env}});
        }
        "uboot" => config["bootloader"] = json!({"uboot": {"scheme": "rauc"}}),
        "custom" => {
            let command = path("handlers", "bootloader-custom-backend")
                .ok_or("its [handlers] has no bootloader-custom-backend")?;
            let data = path("system", "data-directory").unwrap_or("/data".into());
            config["bootloader"] =
                json!({"custom": {"command": [command], "stateDir": data.join("osupgrade")}});
            caveats.push("stateDir must be on a partition that both slots mount".into());
        }
        other => caveats.push(no_back_end(&format!("RAUC's bootloader {other:?}"))),
    }
    for handler in ["pre-install", "post-install"] {
        caveats.extend(key("handlers", handler).map(|_| format!("{handler} would not be run")));
    }
    Ok(Suggestion { config, caveats })
}

/// The sections of the one class that has two bootable slots. A rescue system is a class of one.
fn root_slots(sections: &IniSections) -> Result<[&str; 2], String> {
    let mut classes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (section, _) in sections.iter().filter(|(_, keys)| keys.contains_key("bootname")) {
        if let Some((class, _)) = section.strip_prefix("slot.").and_then(|s| s.split_once('.')) {
            classes.entry(class).or_default().push(section);
        }
    }
    let pairs: Vec<[&str; 2]> = classes.into_values().flat_map(Vec::try_into).collect();
    match pairs[..] {
        [pair] => Ok(pair),
        _ => Err("it does not have exactly one pair of slots with a bootname".into()),
    }
}

/// Each of `mender_confs` overrides those before it.
pub(crate) fn from_mender(mender_confs: &[&str], has_uboot: bool) -> Result<Suggestion, String> {
    let mut keys = BTreeMap::new();
    for text in mender_confs {
        let own: BTreeMap<String, Value> =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        // Mender reads its keys in any letter case.
        keys.extend(own.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)));
    }
    let device = |key: &str| {
        let value = keys.get(&key.to_ascii_lowercase()).and_then(Value::as_str);
        value.filter(|path| path.starts_with("/dev/")).ok_or(format!("{key} names no partition"))
    };
    let (a, b) = (device("RootfsPartA")?, device("RootfsPartB")?);
    let mut config = json!({"slots": {"a": {"root": a}, "b": {"root": b}}});
    let caveat = match (has_uboot, mender_variables(a).zip(mender_variables(b))) {
        (true, Some((a, b))) => {
            config["bootloader"] =
                json!({"uboot": {"scheme": "bootcount", "slotVariables": {"a": a, "b": b}}});
            "check that `fw_printenv mender_boot_part` gives the running slot's number".into()
        }
        (true, None) => "add `bootloader`: the devices' names do not give the partition numbers \
                         that U-Boot's slotVariables need"
            .into(),
        (false, _) => no_back_end("Mender without /etc/fw_env.config, as under GRUB"),
    };
    Ok(Suggestion { config, caveats: vec![caveat] })
}

/// The variables that boot a device such as `/dev/mmcblk0p2`. The digits at the end of a UUID or a
/// label are not a partition's number.
fn mender_variables(device: &str) -> Option<Value> {
    let name = device.strip_prefix("/dev/").filter(|name| !name.contains(['/', '_']))?;
    let number: u32 = name.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let (decimal, hex) = (number.to_string(), format!("{number:x}"));
    Some(json!({"mender_boot_part": decimal, "mender_boot_part_hex": hex}))
}

fn no_back_end(what: &str) -> String {
    format!("add `bootloader.custom`, with a script: there is no back end for {what}")
}

#[cfg(test)]
mod tests {
    use osupgrade_boot::{BootloaderConfig, SlotsConfig};

    use super::*;

    const SLOTS: &str = "
[slot.rescue.0]
device=/dev/sda1
bootname=R

# The two systems.
[slot.rootfs.0]
device=/dev/sda2
bootname=A

[slot.rootfs.1]
device = /dev/sda3
bootname = system1
";

    /// Whatever is suggested must be a configuration that the agent reads.
    pub(super) fn checked(suggestion: Result<Suggestion, String>) -> Suggestion {
        let suggestion = suggestion.unwrap();
        let config = &suggestion.config;
        serde_json::from_value::<SlotsConfig>(config["slots"].clone()).unwrap();
        serde_json::from_value::<Option<BootloaderConfig>>(config["bootloader"].clone()).unwrap();
        suggestion
    }

    fn rauc(system: &str) -> Suggestion {
        checked(from_rauc(&format!("[system]\n{system}\n{SLOTS}"), Path::new("/etc/rauc")))
    }

    #[test]
    fn raucs_pair_of_roots_becomes_the_slots() {
        let slots =
            json!({"a": {"root": "/dev/sda2"}, "b": {"root": "/dev/sda3", "bootName": "system1"}});
        let config = json!({"slots": slots, "bootloader": {"grub": {"env": "/efi/grubenv"}}});
        assert_eq!(
            rauc("bootloader=grub\r\ngrubenv=/efi/grubenv"),
            Suggestion { config, caveats: vec![] }
        );

        let three = format!("{SLOTS}[slot.rootfs.2]\ndevice=/dev/sda4\nbootname=C");
        for (text, says) in [
            (three, "exactly one pair"),
            (format!("{SLOTS}readonly=true"), "[slot.rootfs.1] is read-only"),
            (format!("{SLOTS}type=ubifs"), "not a block device"),
        ] {
            assert!(from_rauc(&text, Path::new("/")).unwrap_err().contains(says), "{says}");
        }
    }

    #[test]
    fn what_rauc_does_and_osupgrade_would_not_is_said() {
        let custom = rauc("bootloader=custom\n[handlers]\nbootloader-custom-backend=backend.sh");
        assert_eq!(
            custom.config["bootloader"]["custom"]["command"],
            json!(["/etc/rauc/backend.sh"])
        );

        let barebox = rauc("bootloader=barebox\n[slot.boot.0]\ndevice=/dev/sda5\nparent=rootfs.0");
        assert_eq!(barebox.config.get("bootloader"), None);
        assert!(barebox.caveats[0].contains("barebox"));
        assert_eq!(barebox.config["slots"]["a"], json!({"boot": "/dev/sda5", "root": "/dev/sda2"}));
    }

    #[test]
    fn menders_variables_are_suggested_only_where_the_numbers_are_known() {
        let stored = r#"{"RootfsPartA": "/dev/mmcblk0p2", "RootfsPartB": "/dev/mmcblk0p3"}"#;
        let own = r#"{"rootfsPartB": "/dev/mmcblk0p11", "TenantToken": "secret"}"#;
        let suggestion = checked(from_mender(&[stored, own], true));
        assert_eq!(
            suggestion.config["bootloader"]["uboot"]["slotVariables"]["b"],
            json!({"mender_boot_part": "11", "mender_boot_part_hex": "b"})
        );

        let by_uuid = stored.replace("mmcblk0p", "disk/by-partuuid/1a2b-0");
        for (text, has_uboot) in [(stored, false), (&by_uuid, true)] {
            assert_eq!(checked(from_mender(&[text], has_uboot)).config.get("bootloader"), None);
        }
        let on_flash = r#"{"RootfsPartA": "ubi0_0", "RootfsPartB": "ubi0_1"}"#;
        assert_eq!(from_mender(&[on_flash], true).unwrap_err(), "RootfsPartA names no partition");
    }
}
