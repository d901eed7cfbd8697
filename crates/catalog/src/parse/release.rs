//! The fields of an entry that say what a node downloads.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::field::{Field, Record};
use crate::{IndexLink, MAX_PARTS, Part, PartName, PartitionId, Problem, Release};
use crate::{Version, parse_url};

pub(super) fn release(entry: &mut Record, version: Version) -> Result<Release, Problem> {
    let signature = entry.take("signature")?.as_ref().map(signature).transpose()?;
    let release = match entry.take("parts")? {
        None => Release::of_root(version, part(entry)?, signature),
        Some(field) => {
            for name in ["url", "checksum", "size", "index", "partUUID", "partLabel"] {
                if let Some(stray) = entry.take(name)? {
                    let why = "the entry has `parts`, so this belongs in one of them";
                    return Err(stray.problem(why));
                }
            }
            Release { version, parts: parts(&field)?, signature }
        }
    };
    let mut indexes = release.parts.values().filter_map(|part| part.index.as_ref());
    if release.single().is_none() && indexes.any(|index| index.signature.is_some()) {
        return Err(entry.problem(
            "an index has a `signature`, but only the entry's own counts, which covers all parts \
             and their partitions' names",
        ));
    }
    Ok(release)
}

fn parts(field: &Field) -> Result<BTreeMap<PartName, Part>, Problem> {
    let mut parts = BTreeMap::<PartName, Part>::new();
    for (name, item) in field.pairs()? {
        let name = name.parse().map_err(|error| item.problem(error))?;
        let mut record = item.record()?;
        let new = part(&mut record)?;
        record.check_the_rest()?;
        let uuid = new.partition.uuid;
        if uuid.is_some() && parts.values().any(|other| other.partition.uuid == uuid) {
            return Err(item.problem("another part has the same partUUID"));
        }
        if parts.insert(name, new).is_some() {
            return Err(item.problem("given twice; keep one"));
        }
    }
    match parts.len() {
        1..=MAX_PARTS => Ok(parts),
        count => Err(field.problem(format!("{count} parts, but a release has 1 to {MAX_PARTS}"))),
    }
}

fn part(record: &mut Record) -> Result<Part, Problem> {
    Ok(Part {
        url: url(&record.require("url")?)?,
        checksum: record.require("checksum")?.parse()?,
        size: record.take("size")?.as_ref().map(size).transpose()?,
        index: record.take("index")?.as_ref().map(index).transpose()?,
        partition: PartitionId {
            uuid: record.parse("partUUID")?,
            label: record.parse("partLabel")?,
        },
    })
}

fn url(field: &Field) -> Result<String, Problem> {
    let text = field.text()?;
    parse_url(text).map_err(|error| field.problem(error))?;
    Ok(text.to_owned())
}

fn size(field: &Field) -> Result<u64, Problem> {
    // Helm and jq write large numbers as floats: 1.073741824e+09.
    match field.text()?.replace('_', "").parse::<f64>() {
        Ok(bytes @ 1.0..1e15) if bytes.fract() == 0.0 => Ok(bytes as u64),
        _ => Err(field.problem("expected the exact number of bytes once decoded, in digits")),
    }
}

fn signature(field: &Field) -> Result<String, Problem> {
    // `base64` wraps its output.
    let text: String = field.text()?.split_whitespace().collect();
    match STANDARD.decode(&text) {
        Ok(_) => Ok(text),
        Err(_) => Err(field.problem("expected base64, as `cosign sign-blob` prints it")),
    }
}

fn index(field: &Field) -> Result<IndexLink, Problem> {
    let mut record = field.record()?;
    let index = IndexLink {
        url: url(&record.require("url")?)?,
        checksum: record.require("checksum")?.parse()?,
        signature: record.take("signature")?.as_ref().map(signature).transpose()?,
    };
    record.check_the_rest()?;
    Ok(index)
}
