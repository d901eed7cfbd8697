//! Which image of a RAUC bundle becomes which part.
//!
//! What RAUC does with a slot class is in the board's `system.conf`, and a manifest has only names.
//! A class that these do not give away is refused by the nodes, whose slots have no such part.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::PartName;

/// How the names of bootloaders begin, without punctuation. RAUC writes one to eMMC boot partitions
/// or behind a switch in the partition table, and it has no trial boot.
const BOOTLOADERS: [&str; 5] = ["bootloader", "uboot", "barebox", "imxboot", "emmcboot"];
/// These are too short to tell by a name's beginning.
const FIRST_STAGES: [&str; 4] = ["spl", "mlo", "fsbl", "fip"];

const ADVICE: &str = "build a bundle without it. If each slot does have a partition for it, take \
                      the files out with `rauc extract`, and give each with --part";

/// `images` are the sections' names after `image.`: a class, and perhaps a dot and a variant. It
/// returns the name that was chosen for each part.
pub(super) fn choose<'a>(
    images: &[&'a str],
    variants: &[String],
) -> Result<BTreeMap<PartName, &'a str>> {
    ensure!(!images.is_empty(), "its manifest.raucm lists no image");
    check_variants(images, variants)?;
    let classes = BTreeSet::from_iter(images.iter().map(|image| class_of(image)));
    let mut chosen = BTreeMap::new();
    for class in &classes {
        let part = part_of(class)?;
        if let Some(other) = chosen.insert(part.clone(), image_of(class, images, variants)?) {
            bail!(
                "its slot classes {} and {class} would both be the part {part}; take the files \
                 out with `rauc extract`, and name each with --part",
                class_of(other)
            );
        }
    }
    ensure!(
        chosen.keys().any(PartName::is_system),
        "none of its slot classes ({}) seems to be the root; if one is, take the files out with \
         `rauc extract`, and give those",
        Vec::from_iter(classes).join(", ")
    );
    Ok(chosen)
}

pub(super) fn refuse_bootloader_file(file_name: &str) -> Result<()> {
    ensure!(!is_bootloader(file_name), "its {file_name} {}", not_in_a_slot("a bootloader"));
    Ok(())
}

fn part_of(class: &str) -> Result<PartName> {
    let is_rescue = ["rescue", "recovery"].iter().any(|word| letters(class).contains(word));
    for (is, what) in [(is_bootloader(class), "a bootloader"), (is_rescue, "a rescue system")] {
        ensure!(!is, "its slot class {class} {}", not_in_a_slot(what));
    }
    PartName::of_rauc_class(class).with_context(|| format!("its slot class {class}"))
}

fn not_in_a_slot(what: &str) -> String {
    format!("seems to be {what}, and osupgrade writes only the idle slot; {ADVICE}")
}

fn is_bootloader(name: &str) -> bool {
    let name = letters(name.split('.').next().unwrap_or_default());
    BOOTLOADERS.iter().any(|start| name.starts_with(start)) || FIRST_STAGES.contains(&name.as_str())
}

fn letters(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

fn class_of(image: &str) -> &str {
    image.split_once('.').map_or(image, |(class, _)| class)
}

fn variant_of(image: &str) -> Option<&str> {
    image.split_once('.').map(|(_, variant)| variant)
}

/// A device tree's `fsl,imx6dl` has a comma, which a label cannot have.
fn is_for(image: &str, variant: &str) -> bool {
    variant_of(image).is_some_and(|its| its.replace(',', "-").eq_ignore_ascii_case(variant))
}

fn list_variants<'a>(images: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(BTreeSet::from_iter(images.filter_map(variant_of))).join(", ")
}

/// Where the bundle has variants, a name that matches none is refused: it may be a typing error, and
/// the common images may not boot on that board.
fn check_variants(images: &[&str], variants: &[String]) -> Result<()> {
    let offered = list_variants(images.iter().copied());
    for variant in variants {
        ensure!(
            offered.is_empty() || images.iter().any(|image| is_for(image, variant)),
            "it has no image of its own for {variant}, only for {offered}; write a comma as a \
             hyphen, or leave --variant out for the common image"
        );
    }
    Ok(())
}

/// As in RAUC, a class that has no image for a variant gives its common one.
fn image_of<'a>(class: &str, images: &[&'a str], variants: &[String]) -> Result<&'a str> {
    let own = || images.iter().copied().filter(|image| class_of(image) == class);
    let common = || {
        own().find(|image| *image == class).with_context(|| {
            format!(
                "its slot class {class} has no common image, only those for {}; choose one with \
                 --variant",
                list_variants(own())
            )
        })
    };
    let for_variant =
        |name: &String| own().find(|image| is_for(image, name)).map_or_else(common, Ok);
    let chosen = variants.iter().map(for_variant).collect::<Result<BTreeSet<_>>>()?;
    match Vec::from_iter(chosen)[..] {
        [] => common(),
        [one] => Ok(one),
        _ => bail!("it has different images for those variants; publish each by itself"),
    }
}
