//! `catalog check`.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use osupgrade_catalog::{
    Catalog, Image, IndexLink, LookupError, PARTS_FEATURE, PartName, parse_arch,
};
use osupgrade_image::{SignatureError, Trust, TrustedKeys, is_signature};
use serde::Serialize;

use super::gaps;
use super::keys::Keys;
use crate::files;
use crate::output::{self, Output, count};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file, or - for standard input
    catalog: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// Fail on warnings too, such as a field that this release does not know
    #[arg(long)]
    strict: bool,
}

#[derive(Default, Serialize)]
struct Report {
    images: usize,
    /// Newest first.
    versions: Vec<String>,
    errors: Vec<String>,
    warnings: Vec<String>,
}

pub(super) fn run(args: &Args, output: Output) -> Result<()> {
    let report = match Catalog::from_bytes(&files::read(&args.catalog)?) {
        Ok(catalog) => examine(&catalog, &args.keys.load()?),
        Err(problem) => Report { errors: vec![problem.to_string()], ..Report::default() },
    };
    let name = args.catalog.display();
    report.warnings.iter().for_each(|warning| output::warn(format!("{name}: {warning}")));
    report.errors.iter().for_each(|error| output::error(format!("{name}: {error}")));

    let problems = report.errors.len() + if args.strict { report.warnings.len() } else { 0 };
    if problems == 0 || !output.is_text() {
        let (images, versions) = (count(report.images, "image"), report.versions.len());
        output.print(
            &report,
            format!("{name} is valid: {images} of {}", count(versions, "version")),
        )?;
    }
    ensure!(problems == 0, "{name} has {}", count(problems, "problem"));
    Ok(())
}

fn examine(catalog: &Catalog, keys: &TrustedKeys) -> Report {
    let mut report = Report {
        versions: catalog.versions().iter().map(ToString::to_string).collect(),
        warnings: catalog.warnings().iter().map(ToString::to_string).collect(),
        ..Report::default()
    };
    for (channel, version) in catalog.channels() {
        // Blocking a channel's version is how a release is stopped, so that stays a warning.
        if let Err(LookupError::NoSuchVersion { .. }) = catalog.check_version(version) {
            report.errors.push(format!("channel {channel} leads to no image"));
        }
        report.warnings.extend(gaps::lost_platforms(catalog, channel));
    }
    report.warnings.extend(gaps::missing_hops(catalog));
    report.warnings.extend(gaps::shared_uuids(catalog));
    // Nobody installs a blocked image, so its file may have been replaced by a corrected one.
    let on_offer = gaps::all_images(catalog).filter(|image| !catalog.is_blocked(image.version()));
    let shared = gaps::shared_urls(on_offer);
    report.errors.extend(shared.into_iter().map(|(image, why)| format!("{image}: {why}")));
    for image in gaps::all_images(catalog) {
        report.images += 1;
        let about = |what: &dyn Display| format!("{image}: {what}");
        if let Some(Err(error)) = image.hardware.arch.as_deref().map(parse_arch) {
            report.errors.push(about(&error));
        }
        report.errors.extend(part_error(image).map(|error| about(&error)));
        report.warnings.extend(part_warnings(image).map(|warning| about(&warning)));
        match trust(image, keys) {
            _ if catalog.is_blocked(image.version()) => {}
            Ok(trust) if indexes(image).next().is_some() && !trust.index => report.warnings.push(
                about(&"no given key signed the index, so nodes will download the whole image"),
            ),
            Ok(_) => {}
            Err(error) => report.errors.push(about(&error)),
        }
    }
    report
}

fn part_error(image: &Image) -> Option<&'static str> {
    let uki = image.release.parts.get(PartName::UKI)?;
    uki.size.is_none().then_some("the part uki goes to a file, so it needs its `size`")
}

fn part_warnings(image: &Image) -> impl Iterator<Item = &'static str> {
    let parts = &image.release.parts;
    let warnings = [
        (
            image.release.single().is_none() && !image.requires.iter().any(|f| f == PARTS_FEATURE),
            "add `requires: [parts]`, or an older controller will refuse the whole catalog",
        ),
        (
            parts.contains_key(PartName::UKI) && parts.values().all(|p| p.partition.uuid.is_none()),
            "no part has a partUUID, so the unified kernel image will not find its slot",
        ),
    ];
    warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
}

fn trust(image: &Image, keys: &TrustedKeys) -> Result<Trust, SignatureError> {
    let of_index = indexes(image).flat_map(|index| &index.signature);
    if !image.release.signature.iter().chain(of_index).all(|text| is_signature(text)) {
        return Err(SignatureError::Malformed);
    }
    keys.trust(&image.release)
}

fn indexes(image: &Image) -> impl Iterator<Item = &IndexLink> {
    image.release.parts.values().filter_map(|part| part.index.as_ref())
}
