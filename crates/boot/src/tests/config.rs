use serde_json::{from_value, json};

use crate::{BootloaderConfig, GrubConfig, Scheme};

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
        (json!({"custom": {"command": [], "stateDir": "/data"}}), "starts with a program"),
    ] {
        let message = from_value::<BootloaderConfig>(config).unwrap_err().to_string();
        assert!(message.contains(says), "{message}");
    }
}
