//! The catalog's format.

mod field;
mod keys;
mod release;
mod selector;
mod tree;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use self::field::{Field, Record};
use self::selector::selector;
pub use self::tree::MAX_CATALOG_BYTES;
use crate::catalog::Entry;
use crate::{Catalog, Hardware, Image, Platform, Problem, Risk, Version};
use crate::{check_requires, looks_like_html, parse_arch, parse_variant};

const MAX_IMAGES: usize = 10_000;

impl Catalog {
    /// Reads YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        catalog(text)
    }

    /// Reads a file as it was saved: see [`crate::decode_text`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Problem> {
        Self::parse(&crate::decode_text(bytes))
    }
}

fn catalog(text: &str) -> Result<Catalog, Problem> {
    if text.len() > MAX_CATALOG_BYTES {
        let mib = MAX_CATALOG_BYTES >> 20;
        return Err(Problem::whole(format!("over the limit of {mib} MiB; remove old images")));
    }
    if looks_like_html(text.as_bytes()) {
        return Err(Problem::whole(
            "this is an HTML page, not a catalog; it may be a login page, so check the URL and \
             the credentials",
        ));
    }
    // The YAML parser would take a NUL for the end, and read what is before it as the whole.
    if text.contains('\0') {
        return Err(Problem::whole(
            "it holds NUL bytes; it is half written, or in UTF-16 with no byte order mark",
        ));
    }
    // Text that was pasted from a web page has no-break spaces.
    let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
    let root = tree::read(&text)?
        .ok_or_else(|| Problem::whole("the catalog is empty; it needs a list of `images`"))?;
    let warnings = RefCell::default();
    let mut record = Field::root(&root, &warnings).record()?;

    let mut catalog = Catalog::default();
    read_images(&record.require("images")?, &mut catalog)?;
    let blocked = record.list("blocked", |item| named_version(item, &catalog))?;
    catalog.blocked.extend(blocked);
    if let Some(channels) = record.take("channels")? {
        for (name, field) in channels.pairs()? {
            let version = named_version(&field, &catalog)?;
            if let Err(error) = catalog.check_version(&version) {
                field.warn(error);
            }
            catalog.channels.insert(name.to_owned(), version);
        }
    }
    record.check_the_rest()?;
    catalog.warnings = warnings.take();
    catalog.warnings.sort_by_key(|warning| warning.line);
    Ok(catalog)
}

fn read_images(list: &Field, catalog: &mut Catalog) -> Result<(), Problem> {
    let items = list.items()?;
    if items.len() > MAX_IMAGES {
        let count = items.len();
        return Err(list.problem(format!("{count} images, over the limit of {MAX_IMAGES}")));
    }
    let mut lines = HashMap::new();
    let mut unknown_archs = Vec::new();
    for item in items {
        let (version, hardware, entry) = entry(&item)?;
        let release = catalog.releases.entry(version.clone()).or_default();
        for platform in hardware.platforms() {
            if let Some(first) = lines.insert((version.clone(), platform.clone()), item.line()) {
                return Err(item.problem(format!(
                    "a second image of {version} for {platform}, after the one on line {first}; \
                     remove one, or tell them apart by arch or variant"
                )));
            }
            release.platforms.insert(platform, release.entries.len());
        }
        release.entries.push(entry);
        if let Some(Err(error)) = hardware.arch.as_deref().map(parse_arch) {
            unknown_archs.push((version, item, error));
        }
    }
    // The nodes that `arm46` was meant for find no image and wait, unless there is one for every
    // architecture: they would install that.
    let has_fallback: HashSet<_> =
        lines.into_keys().filter(|(_, platform)| platform.arch.is_none()).map(|(v, _)| v).collect();
    if let Some((_, item, error)) = unknown_archs.iter().find(|(v, ..)| has_fallback.contains(v)) {
        return Err(item.problem(format!("`arch`: {error}")));
    }
    catalog.versions = catalog.releases.keys().cloned().collect();
    catalog.versions.sort_by(|a, b| b.total_cmp(a));
    Ok(())
}

const NOT_A_VERSION: &str = "this cannot be a version; look for a missing comma, curly quotes or \
     a wildcard, and write each version exactly as its image has it";

/// A version that refers to an image. With a slip in it, it would quietly refer to none.
fn named_version(field: &Field, catalog: &Catalog) -> Result<Version, Problem> {
    let version: Version = field.parse()?;
    if version.is_plain() || catalog.releases.contains_key(&version) {
        return Ok(version);
    }
    Err(field.problem(NOT_A_VERSION))
}

fn hardware(record: &mut Record) -> Result<Hardware, Problem> {
    let arch = Platform::new(record.parse::<String>("arch")?.as_deref(), None).arch;
    let Some(field) = record.take("variant")? else {
        return Ok(Hardware { arch, variants: BTreeSet::new() });
    };
    let items = if field.is_list() { field.items()? } else { vec![field.clone()] };
    if items.is_empty() {
        return Err(field.problem("the list is empty; name a variant, or leave `variant` out"));
    }
    let variant = |item: &Field| {
        parse_variant(item.text()?)
            .map_err(|error| item.problem(format!("{error}, or a list such as [gpu, nic]")))
    };
    Ok(Hardware { arch, variants: items.iter().map(variant).collect::<Result<_, _>>()? })
}

fn entry(item: &Field) -> Result<(Version, Hardware, Entry), Problem> {
    let mut record = item.record()?;
    let version: Version = record.require("version")?.parse()?;
    let hardware = hardware(&mut record)?;
    let requires = record.list("requires", Field::parse)?;
    if let Err(feature) = check_requires(&requires) {
        item.warn(&feature);
        return Ok((version, hardware, Err(feature)));
    }
    let image = Image {
        release: release::release(&mut record, version.clone())?,
        min_version: min_version(&mut record, &version)?,
        kubernetes_version: record.parse("kubernetesVersion")?,
        risks: record.list("risks", risk)?,
        hardware: hardware.clone(),
        requires,
    };
    record.check_the_rest()?;
    Ok((version, hardware, Ok(image)))
}

fn min_version(record: &mut Record, version: &Version) -> Result<Option<Version>, Problem> {
    let Some(field) = record.take("minVersion")? else { return Ok(None) };
    let min: Version = field.parse()?;
    if !min.is_plain() {
        return Err(field.problem(NOT_A_VERSION));
    }
    if min >= *version {
        return Err(field.problem(format!("must be older than the image's own {version}")));
    }
    Ok(Some(min))
}

fn risk(item: &Field) -> Result<Risk, Problem> {
    let mut record = item.record()?;
    let selector = record.take("nodeSelector")?.as_ref().map(selector).transpose()?;
    let risk = Risk {
        name: record.require("name")?.parse()?,
        message: record.parse("message")?.unwrap_or_default(),
        url: record.parse("url")?,
        node_selector: selector.unwrap_or_default(),
    };
    record.check_the_rest()?;
    Ok(risk)
}
