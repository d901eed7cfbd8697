//! Reads the images of a RAUC manifest, and refuses whatever else RAUC would act on.

use anyhow::{Context, Result, anyhow, bail, ensure};
use osupgrade_catalog::{Checksum, IniSections, PartName, decode_ini};

use super::{rauc_classes, require_inside};

/// The keys of an image that we honour, or that change nothing in what is installed.
const IMAGE_KEYS: [&str; 5] = ["filename", "type", "size", "sha256", "adaptive"];
/// The values of `type` for an image that is copied to its slot as it is.
const COPIED_TYPES: [&str; 4] = ["ext4", "squashfs", "raw", "vfat"];

pub(super) struct Manifest {
    pub(super) compatible: String,
    /// One for each slot class.
    pub(super) images: Vec<Listed>,
}

pub(super) struct Listed {
    pub(super) part: PartName,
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
        let names = Vec::from_iter(sections.keys().filter_map(|name| name.strip_prefix("image.")));
        let chosen = rauc_classes::choose(&names, variants)?.into_iter();
        let images = chosen.map(|(part, name)| Listed::read(&sections, part, name));
        let compatible = sections.get("update").and_then(|keys| keys.get("compatible"));
        Ok(Self {
            compatible: compatible.cloned().unwrap_or_default(),
            images: images.collect::<Result<_>>()?,
        })
    }
}

impl Listed {
    fn read(sections: &IniSections, part: PartName, name: &str) -> Result<Self> {
        let section = format!("image.{name}");
        let key = |name: &str| {
            let value = sections[&section].get(name).map(String::as_str);
            value.with_context(|| format!("its [{section}] has no {name}"))
        };
        let file_name = key("filename")?;
        require_inside(file_name)?;
        let kind = key("type").unwrap_or_else(|_| type_by_extension(file_name));
        ensure!(
            COPIED_TYPES.contains(&kind) && !(part.is_system() && kind == "vfat"),
            "its {file_name} is of the type {kind}, which cannot be written as the partition \
             {part}; bundle an image of a file system, such as ext4 or SquashFS"
        );
        if kind == "raw" && !part.is_system() {
            rauc_classes::refuse_bootloader_file(file_name)?;
        }
        Ok(Self {
            part,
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
        assert_eq!((&*manifest.compatible, manifest.images[0].size), ("Foo #2; b", 4096));
        let files = manifest.images.into_iter().map(|image| image.file_name);
        Ok(Vec::from_iter(files).join(" "))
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
        assert!(parse(&both, &["imx6"]).unwrap_err().contains("only for fsl,imx6, gpu"));
        assert!(parse(&both, &["fsl-imx6", "gpu"]).unwrap_err().contains("each by itself"));
        assert!(parse(&image("rootfs.gpu", "gpu.ext4"), &[]).unwrap_err().contains("--variant"));
    }

    #[test]
    fn each_class_has_its_own_image_for_a_variant_or_else_its_common_one() {
        let boards = image("boot.a", "a.vfat") + &image("boot.b", "b.img");
        let text = boards + &image("rootfs", "os.ext4") + &image("rootfs.gpu", "gpu.ext4");
        assert_eq!(parse(&text, &["a"]).unwrap(), "a.vfat os.ext4");
        assert_eq!(parse(&text, &["b"]).unwrap(), "b.img os.ext4");
        assert!(parse(&text, &["gpu"]).unwrap_err().contains("class boot has no common image"));
        let text = text + &image("boot", "all.vfat");
        assert_eq!(parse(&text, &["gpu"]).unwrap(), "all.vfat gpu.ext4");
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
            (root.clone() + &image("bootloader", "a.img"), "bootloader seems to be a bootloader"),
            (root.clone() + &image("U_Boot", "a.img"), "U_Boot seems to be a bootloader"),
            (root.clone() + &image("boot", "barebox-imx6.img"), "seems to be a bootloader"),
            (root.clone() + &image("rescue-root", "a.img"), "seems to be a rescue system"),
            (root.clone() + &image("system", "a.ext4"), "rootfs and system would both be"),
            (root.clone() + &image("a+b", "a.ext4"), "a part's name is"),
            (root.clone() + &image("boot", "boot.tar"), "type tar"),
            (image("rootfs", "os.vfat"), "type vfat"),
            (root.clone() + &image("add-ons/web", "web.tar"), "artifact repository"),
            (image("appfs", "app.ext4"), "slot classes (appfs)"),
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
