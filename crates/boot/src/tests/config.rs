use serde_json::{Value, json};

use crate::{BootloaderConfig, GrubConfig, Scheme};

fn from_value(config: Value) -> Result<BootloaderConfig, serde_saphyr::Error> {
    serde_saphyr::from_str(&config.to_string())
}

#[test]
fn slot_variables_reach_u_boot_as_they_were_typed() {
    for typed in ["0x0a", "010", "10", "1e3", "0:3", "1.10", "on"] {
        let yaml = format!(
            "uboot:\n  scheme: bootcount\n  slotVariables:\n    a: {{part: 2}}\n    b:\n      part: {typed}"
        );
        let BootloaderConfig::Uboot(config) = serde_saphyr::from_str(&yaml).unwrap() else {
            panic!()
        };
        let Scheme::Bootcount(values) = config.scheme else { panic!() };
        assert_eq!(values.b["part"], typed);
    }
}

#[test]
fn a_bootloader_needs_no_more_than_its_name() {
    let config: BootloaderConfig = from_value(json!({"grub": {}})).unwrap();
    assert_eq!(config, BootloaderConfig::Grub(GrubConfig { env: "/boot/grub/grubenv".into() }));
    let BootloaderConfig::Uboot(config) = from_value(json!({"uboot": {}})).unwrap() else {
        panic!()
    };
    assert_eq!((config.config, config.scheme), ("/etc/fw_env.config".into(), Scheme::Rauc));
}

#[test]
fn the_scheme_may_be_in_capitals_or_blank() {
    for scheme in [json!("RAUC"), json!(null)] {
        let config = from_value(json!({"uboot": {"scheme": scheme}})).unwrap();
        assert_eq!(config, from_value(json!({"uboot": {}})).unwrap());
    }
}

#[test]
fn a_bootloader_that_cannot_work_is_refused() {
    let bootcount =
        |a, b| json!({"uboot": {"scheme": "bootcount", "slotVariables": {"a": a, "b": b}}});
    for (config, says) in [
        (json!({}), "exactly one"),
        (json!({"grub": {}, "uboot": {}}), "exactly one"),
        (json!({"grub": {"evn": "/x"}}), "unknown field `evn`"),
        (json!({"uboot": {"scheme": "bootcount"}}), "needs slotVariables"),
        (bootcount(json!({"part": 2}), json!({"part": "2"})), "different values"),
        (bootcount(json!({"part": 2}), json!({"prat": 3})), "the same variables"),
        (bootcount(json!({"a=b": 2}), json!({"a=b": 3})), "a name with '='"),
        (json!({"custom": {"command": "boot.sh", "stateDir": "/data"}}), "custom.command is text"),
        (json!({"custom": {"command": [], "stateDir": "/data"}}), "starts with a program"),
    ] {
        let message = from_value(config).unwrap_err().to_string();
        assert!(message.contains(says), "{message}");
    }
}
