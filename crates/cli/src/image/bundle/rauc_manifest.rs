//! Chooses the image in a RAUC manifest, and refuses whatever else RAUC would act on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use osupgrade_catalog::{Checksum, IniSections, decode_ini};

use super::require_inside;

/// The keys of an image that we honour, or that change nothing in what is installed.
const IMAGE_KEYS: [&str; 5] = ["filename", "type", "size", "sha256", "adaptive"];
/// The values of `type` for an image that is copied to its slot as it is.
const COPIED_TYPES: [&str; 3] = ["ext4", "squashfs", "raw"];

#[derive(Debug, PartialEq)]
pub(super) struct Manifest {
    pub(super) compatible: String,
    /// The section that was chosen, such as `image.rootfs`.
    pub(super) section: String,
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
            "its {file_name} is of the type {kind}, which cannot be written as a root partition; \
             bundle an ext4 or SquashFS image"
        );
        let compatible = sections.get("update").and_then(|keys| keys.get("compatible"));
        Ok(Self {
            compatible: compatible.cloned().unwrap_or_default(),
            file_name: file_name.into(),
            size: key("size")?.parse().with_context(|| format!("the size in its [{section}]"))?,
            checksum: key("sha256")?.parse().with_context(|| format!("its [{section}]"))?,
            section,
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

/// Where the bundle has variants, a name that matches none is refused: it may be a typing error, and
/// the common image may not boot on that board.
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
    ensure!(
        class.to_ascii_lowercase().contains("root") || ["system", "os"].contains(&class),
        "its one image is for the slot class {class}, which does not seem to be the root; if it \
         is, take the file out with `rauc extract`, and give that"
    );
    if let [only] = images[..]
        && only == class
    {
        return Ok(format!("image.{class}"));
    }
    let offered = || images.join(", ").replace(&format!("{class}."), "");
    let image_for = |variant: &String| {
        let own = format!("{class}.{variant}");
        // A device tree's `fsl,imx6dl` has a comma, which a label cannot have.
        let found = images.iter().find(|name| name.replace(',', "-").eq_ignore_ascii_case(&own));
        found.copied().with_context(|| {
            format!(
                "it has no image of its own for {variant}, only {}; write a comma as a hyphen, or \
                 leave --variant out for the common image",
                offered()
            )
        })
    };
    let chosen = variants.iter().map(image_for).collect::<Result<BTreeSet<_>>>()?;
    match Vec::from_iter(chosen)[..] {
        [] if images.contains(&class) => Ok(format!("image.{class}")),
        [] => bail!("it has only images for variants ({}); choose one with --variant", offered()),
        [one] => Ok(format!("image.{one}")),
        _ => bail!("it has different images for those variants; publish each by itself"),
    }
}

/// What RAUC takes a file for if the manifest gives no `type`.
fn type_by_extension(file_name: &str) -> &str {
    match file_name.rsplit('.').next().unwrap_or_default() {
        extension @ ("caibx" | "caidx" | "catar" | "ubifs" | "vfat") => extension,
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
    fn a_variant_gets_its_own_image_and_never_another_by_mistake() {
        let common = image("rootfs", "all.ext4");
        assert_eq!(parse(&common, &["gpu"]).unwrap(), "all.ext4");

        let both =
            common + &image("rootfs.gpu", "gpu.ext4") + &image("rootfs.fsl,imx6", "fsl.ext4");
        assert_eq!(parse(&both, &[]).unwrap(), "all.ext4");
        assert_eq!(parse(&both, &["gpu"]).unwrap(), "gpu.ext4");
        assert_eq!(parse(&both, &["fsl-imx6"]).unwrap(), "fsl.ext4");
        assert!(parse(&both, &["imx6"]).unwrap_err().contains("rootfs, fsl,imx6, gpu"));
        assert!(parse(&both, &["fsl-imx6", "gpu"]).unwrap_err().contains("each by itself"));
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
            (image("appfs", "app.ext4"), "slot class appfs"),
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
