//! `catalog manifest` and `catalog sign`: the steps before and after the publisher's signing tool.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{Catalog, Image, Version, parse_arch, parse_variant};
use osupgrade_image::SignatureError;
use serde_json::json;

use super::edit::{self, BY_HAND};
use super::gaps::all_images;
use super::keys::Keys;
use super::{file, signature};
use crate::files;
use crate::output::Output;

/// One entry of a catalog.
#[derive(clap::Args)]
pub(crate) struct EntryArgs {
    /// The catalog file
    catalog: PathBuf,
    /// The entry's version
    version: Version,
    /// The entry's architecture, if the version has several entries
    #[arg(long, value_parser = parse_arch)]
    arch: Option<String>,
    /// One of the entry's variants, if the version has several entries
    #[arg(long, value_parser = parse_variant)]
    variant: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    entry: EntryArgs,
    /// The signature of the manifest: a cosign bundle, base64, or DER; or - for standard input
    #[arg(long, value_name = "FILE")]
    signature: PathBuf,
    #[command(flatten)]
    keys: Keys,
}

pub(super) fn print_manifest(args: &EntryArgs, output: Output) -> Result<()> {
    let name = || args.catalog.display().to_string();
    let catalog = Catalog::from_bytes(&files::read(&args.catalog)?).with_context(name)?;
    let release = &args.find(&catalog).with_context(name)?.release;
    let manifest = release.manifest();
    let data = json!({"manifest": manifest, "checksum": release.manifest_checksum()});
    // Printing puts the last newline back.
    output.print(&data, manifest.strip_suffix('\n').unwrap_or(&manifest))
}

pub(super) fn run(Args { entry, signature: path, keys }: &Args, output: Output) -> Result<()> {
    let keys = keys.load()?;
    // In a pipeline the signature may be long in coming, so the catalog is not locked until then.
    let content = files::read(path)?;
    let (verb, signed) = file::update(&entry.catalog, None, |text| {
        let catalog = Catalog::parse(text)?;
        let old = entry.find(&catalog)?;
        let signature = signature::extract(&content, &signature::signable(&old.release))
            .with_context(|| path.display().to_string())?;
        let mut new = old.clone();
        new.release.signature = Some(signature.clone());
        // A signature of a single image's index would satisfy the keys, whatever this one is.
        if !keys.trust(&new.release).is_ok_and(|trust| trust.file) {
            bail!("{new}: {}", SignatureError::Untrusted(new.release.manifest_checksum()));
        }
        if new == *old {
            return Ok((text.to_owned(), ("already has that", new)));
        }
        // Another entry may take its fields from this one, through an anchor.
        let is_as_meant = |text: &String| {
            let meant = all_images(&catalog).map(|image| if image == old { &new } else { image });
            Catalog::parse(text).is_ok_and(|edited| meant.eq(all_images(&edited)))
        };
        let text = edit::with_signature(text, &entry.version, &signature).find(is_as_meant);
        Ok((text.context(BY_HAND)?, ("now has the", new)))
    })?;
    let data = json!({"version": signed.version(), "signature": signed.release.signature});
    output.print(&data, format!("{} {verb} signature of {signed}", entry.catalog.display()))
}

impl EntryArgs {
    /// A flag that is left out matches any entry, but an entry that lacks its field comes first.
    fn find<'a>(&self, catalog: &'a Catalog) -> Result<&'a Image> {
        let Self { version, arch, variant, .. } = self;
        let all = Vec::from_iter(catalog.images(version));
        ensure!(!all.is_empty(), "it has no image of {version} that this release can read");
        let mut found = all.clone();
        found.retain(|Image { hardware, .. }| {
            (arch.is_none() || hardware.arch == *arch)
                && variant.as_ref().is_none_or(|variant| hardware.variants.contains(variant))
        });
        let mut prefer = |is_general: fn(&&Image) -> bool| {
            if found.iter().any(is_general) {
                found.retain(is_general);
            }
        };
        prefer(|image| image.hardware.variants.is_empty());
        prefer(|image| image.hardware.arch.is_none());
        let [one] = found[..] else {
            let all = Vec::from_iter(all.iter().map(|image| image.hardware.to_string())).join("; ");
            bail!("it has {version} for {all}; choose one with --arch and --variant");
        };
        Ok(one)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_choose_one_entry_or_none() {
        let entry =
            |fields| format!("{{{fields}, url: 'oci://r/os', checksum: {}}}", "a".repeat(64));
        let entries = [
            "version: 1, arch: arm64, variant: [gpu, nic]",
            "version: 2, arch: arm64",
            "version: 2, arch: amd64",
            "version: 2, arch: amd64, variant: gpu",
        ];
        let catalog =
            Catalog::parse(&format!("images: [{}]", entries.map(entry).join(","))).unwrap();
        for (version, arch, variant, says) in [
            ("1", None, None, "1 for arm64 (variant gpu, nic)."),
            ("2", Some("amd64"), None, "2 for amd64."),
            ("2", None, Some("gpu"), "2 for amd64 (variant gpu)."),
            ("2", None, None, "it has 2 for arm64; amd64; amd64 (variant gpu); choose one"),
            ("1", Some("amd64"), None, "it has 1 for arm64"),
            ("3", None, None, "it has no image of 3"),
        ] {
            let (arch, variant) = (arch.map(str::to_owned), variant.map(str::to_owned));
            let version = version.parse().unwrap();
            let found =
                EntryArgs { catalog: PathBuf::new(), version, arch, variant }.find(&catalog);
            let said = found.map_or_else(|error| error.to_string(), |image| format!("{image}."));
            assert!(said.starts_with(says), "{said}");
        }
    }
}
