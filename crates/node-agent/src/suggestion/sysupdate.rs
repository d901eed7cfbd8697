//! The layout of mkosi and systemd-sysupdate: two partitions of each type that is upgraded.

use osupgrade_boot::GptEntry;
use serde_json::json;

use super::Suggestion;

/// Each part, and its types in the Discoverable Partitions Specification for x86-64 and arm64.
const TYPES: [(&str, [u128; 2]); 6] = [
    ("root", [0x4f68bce3_e8cd_4db1_96e7_fbcaf984b709, 0xb921b045_1df0_41c3_af44_4c6f280d3fae]),
    (
        "root-verity",
        [0x2c7357ed_ebd2_46d9_aec1_23d437ec2bf5, 0xdf3300ce_d69f_4c92_978c_9bfb0f38d820],
    ),
    (
        "root-verity-sig",
        [0x41092b05_9fc8_4523_994f_2def0408b176, 0x6db69de6_29f4_4758_a7a5_962190f00ce3],
    ),
    ("usr", [0x8484680c_9521_48c6_9c11_b0720656f69e, 0xb0e01050_ee5f_4390_949a_9101b17104e9]),
    (
        "usr-verity",
        [0x77ff5f63_e7b6_4633_acf4_1565b864c0e6, 0x6e11a4e7_fbca_4ded_b9e9_e1a512bb664e],
    ),
    (
        "usr-verity-sig",
        [0xe7bb33fb_06cf_4e81_8273_e543b413e2e2, 0xc23ce4ff_44bd_4b00_b2d4_b41b3419e02a],
    ),
];

/// `esp` is where `EFI/Linux` was found. `None` if the disk has no two partitions of such a type.
pub(crate) fn from_sysupdate(
    partitions: &[GptEntry],
    esp: Option<&str>,
) -> Option<Result<Suggestion, String>> {
    let mut slots = json!({"a": {}, "b": {}});
    let mut caveats = Vec::new();
    for (part, types) in TYPES {
        let of_type = partitions.iter().filter(|entry| types.contains(&entry.kind.as_u128()));
        match Vec::from_iter(of_type.map(|entry| json!({"partition": entry.number}))).as_slice() {
            [] => {}
            [_] => caveats
                .push(format!("there is only one {part} partition, so it would not be upgraded")),
            [a, b] => (slots["a"][part], slots["b"][part]) = (a.clone(), b.clone()),
            more => {
                return Some(Err(format!(
                    "it has {} {part} partitions, and there are two slots",
                    more.len()
                )));
            }
        }
    }
    ["root", "usr"].iter().find(|part| slots["a"].get(part).is_some())?;
    let mut config = json!({"slots": slots});
    match esp {
        Some(esp) => config["bootloader"] = json!({"systemdBoot": {"esp": esp}}),
        None => caveats.push("add `bootloader`: no partition with EFI/Linux is mounted".into()),
    }
    Some(Ok(Suggestion { config, caveats }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suggestion::tests::checked;

    fn disk(parts: &[&str]) -> Vec<GptEntry> {
        let entry = |(part, number)| {
            let kind = TYPES.iter().find(|(name, _)| name == part).map_or(1, |(_, types)| types[1]);
            let kind = format!("{kind:032x}").parse().unwrap();
            GptEntry { number, kind, uuid: kind, label: String::new(), size: 1 }
        };
        parts.iter().zip(1..).map(entry).collect()
    }

    #[test]
    fn pairs_of_one_type_become_the_slots_and_a_single_root_is_left_alone() {
        let partitions = disk(&["esp", "usr-verity", "usr", "usr-verity", "usr", "root"]);
        let Suggestion { config, caveats } =
            checked(from_sysupdate(&partitions, Some("/boot")).unwrap());
        assert_eq!(
            config["slots"]["b"],
            json!({"usr-verity": {"partition": 4}, "usr": {"partition": 5}})
        );
        assert_eq!(config["bootloader"], json!({"systemdBoot": {"esp": "/boot"}}));
        assert_eq!(caveats, ["there is only one root partition, so it would not be upgraded"]);

        assert_eq!(from_sysupdate(&disk(&["esp", "root"]), Some("/efi")), None);
        assert!(from_sysupdate(&disk(&["usr"; 3]), None).unwrap().unwrap_err().contains("3 usr"));
    }
}
