//! Chooses the image in a RAUC manifest, and refuses whatever else RAUC would act on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use osupgrade_catalog::{Checksum, IniSections, decode_ini};

use super::require_inside;

/// The keys of an image that we honour, or that change nothing in what is installed.
const IMAGE_KEYS: [&str; 5] = ["filename", "type", "size", "sha256", "adaptive"];
/// The values of `type` for an image that is copied to its slot as it is.
const COPIED_TYPES: [&str; 4] = ["ext4", "squashfs", "vfat", "raw"];

#[derive(Debug, PartialEq)]
pub(super) struct Manifest {
    pub(super) compatible: String,
    pub(super) file_name: String,
    pub(super) size: u64,
    pub(super) checksum: Checksum,
}

impl Manifest {
    pub(super) fn parse(text: &str, variants: &[String]) -> Result<Self> {
        let sections = decode_ini(text).map_err(|why| anyhow!("its manifest.raucm: {why}"))?;
        refuse_what_is_not_honoured(&sections)?;
        let section = choose_image(&sections, variants)?;
        let key = |name: &str| {
            let value = sections[&section].get(name).map(String::as_str);
            value.with_context(|| format!("its [{section}] has no {name}"))
        };
        let file_name = key("filename")?;
        require_inside(file_name)?;
        let kind = key("type").unwrap_or_else(|_| type_by_extension(file_name));
        ensure!(
            COPIED_TYPES.contains(&kind),
            "its {file_name} is of the type {kind}, which is not copied to a partition as it is; \
             bundle an ext4 or SquashFS image"
        );
        let compatible = sections.get("update").and_then(|keys| keys.get("compatible"));
        Ok(Self {
            compatible: compatible.cloned().unwrap_or_default(),
            file_name: file_name.into(),
            size: key("size")?.parse().with_context(|| format!("the size in its [{section}]"))?,
            checksum: key("sha256")?.parse().with_context(|| format!("its [{section}]"))?,
        })
    }
}

fn refuse_what_is_not_honoured(sections: &IniSections) -> Result<()> {
    const USE_HOOKS: &str = "which osupgrade does not run; move that work into the image, or into \
                             a hook of the OSUpgrade";
    for (section, keys) in sections.iter().filter(|(_, keys)| !keys.is_empty()) {
        match section.split('.').next().unwrap_or_default() {
            "update" | "bundle" | "meta" | "rollout" => {}
            "hooks" => bail!("it has [hooks], {USE_HOOKS}"),
            "handler" => bail!("it has a [handler], {USE_HOOKS}"),
            "image" if section.contains('/') => {
                bail!("its [{section}] is for an artifact repository; put that into the image")
            }
            "image" if keys.contains_key("hooks") => {
                bail!("its [{section}] has hooks, {USE_HOOKS}")
            }
            "image" => {
                if let Some(key) = keys.keys().find(|key| !IMAGE_KEYS.contains(&key.as_str())) {
                    bail!("its [{section}] has {key}, which osupgrade would not honour; remove it");
                }
            }
            _ => bail!("it has [{section}], which osupgrade would not honour; remove it"),
        }
    }
    Ok(())
}

/// As RAUC does on a board, it takes the variant's own image, or else the one with no variant.
fn choose_image(sections: &IniSections, variants: &[String]) -> Result<String> {
    let images = Vec::from_iter(sections.keys().filter_map(|name| name.strip_prefix("image.")));
    let classes = BTreeSet::from_iter(images.iter().filter_map(|name| name.split('.').next()));
    let class = match Vec::from_iter(classes)[..] {
        [] => bail!("its manifest.raucm lists no image"),
        [class] => class,
        ref several => bail!(
            "it has images for several partitions ({}), and an upgrade writes only the root; \
             build a bundle whose root file system holds everything, the kernel too",
            several.join(", ")
        ),
    };
    let image_for = |variant: &String| {
        let own = format!("{class}.{variant}");
        images.iter().copied().find(|name| name.eq_ignore_ascii_case(&own)).unwrap_or(class)
    };
    let chosen = match Vec::from_iter(BTreeSet::from_iter(variants.iter().map(image_for)))[..] {
        [] => class,
        [one] => one,
        _ => bail!("it has different images for those variants; publish each by itself"),
    };
    ensure!(
        images.contains(&chosen),
        "it has only images for variants ({}); choose one with --variant",
        images.join(", ")
    );
    Ok(format!("image.{chosen}"))
}

/// What RAUC takes a file for if the manifest gives no `type`.
fn type_by_extension(file_name: &str) -> &str {
    match file_name.rsplit('.').next().unwrap_or_default() {
        extension @ ("caibx" | "caidx" | "catar" | "ubifs") => extension,
        extension if extension == "tgz" || file_name.contains(".tar") => "tar",
        _ => "raw",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(section: &str, file_name: &str) -> String {
        format!("[image.{section}]\nfilename={file_name}\nsize=4096\nsha256={}\n", "a".repeat(64))
    }

    fn parse(rest: &str, variants: &[&str]) -> Result<String, String> {
        let text = format!("[update]\ncompatible=Foo #2; b\n\n[bundle]\nformat=verity\n{rest}");
        let variants = Vec::from_iter(variants.iter().map(|&variant| variant.to_owned()));
        let manifest = Manifest::parse(&text, &variants).map_err(|error| format!("{error:#}"))?;
        assert_eq!((&*manifest.compatible, manifest.size), ("Foo #2; b", 4096));
        Ok(manifest.file_name)
    }

    #[test]
    fn a_variant_gets_its_own_image_or_else_the_common_one() {
        let both = image("rootfs", "all.ext4") + &image("rootfs.gpu", "gpu.ext4");
        assert_eq!(parse(&both, &[]).unwrap(), "all.ext4");
        assert_eq!(parse(&both, &["gpu"]).unwrap(), "gpu.ext4");
        assert_eq!(parse(&both, &["nic", "arm"]).unwrap(), "all.ext4");
        assert!(parse(&both, &["nic", "gpu"]).unwrap_err().contains("each by itself"));
        assert!(parse(&image("rootfs.gpu", "gpu.ext4"), &[]).unwrap_err().contains("--variant"));
    }

    #[test]
    fn what_changes_nothing_on_a_board_is_passed_over() {
        let root = image("rootfs", "os.tar.img") + "type=raw\nadaptive=block-hash-index\n";
        let text = root + "# A comment.\n[hooks]\n[meta.git]\ncommit=1\n[rollout]\nphase=2\n";
        assert_eq!(parse(&text.replace('\n', "\r\n"), &[]).unwrap(), "os.tar.img");
    }

    #[test]
    fn what_would_not_be_honoured_is_refused_by_name() {
        let root = image("rootfs", "os.ext4");
        for (text, says) in [
            (format!("{root}hooks=post-install"), "[image.rootfs] has hooks"),
            (format!("{root}[hooks]\nfilename=hook.sh"), "has [hooks]"),
            (format!("{root}[handler]\nfilename=install.sh"), "has a [handler]"),
            (format!("{root}convert=composefs"), "has convert"),
            (format!("{root}[future]\nkey=1"), "has [future]"),
            (root.clone() + &image("boot", "boot.vfat"), "several partitions (boot, rootfs)"),
            (root.clone() + &image("add-ons/web", "web.tar"), "artifact repository"),
            (image("rootfs", "os.tar.xz"), "type tar"),
            (image("rootfs", "os.ext4.caibx"), "type caibx"),
            (format!("{root}type=emptyfs"), "type emptyfs"),
            (image("rootfs", "../os.ext4"), "leads outside"),
            (image("rootfs", "/dev/sda"), "leads outside"),
            (root.replace("size=4096\n", ""), "has no size"),
            (String::new(), "lists no image"),
        ] {
            let error = parse(&text, &[]).unwrap_err();
            assert!(error.contains(says), "{error}");
        }
    }
}
