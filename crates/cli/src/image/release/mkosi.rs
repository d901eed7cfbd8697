//! Finds the partitions that mkosi wrote beside a unified kernel image.
//!
//! For `NAME.efi` they are `NAME.TYPE[.UUID].raw`, perhaps compressed. mkosi leaves those of an
//! earlier build of the same version in place, so a name alone does not decide.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use osupgrade_catalog::PartName;
use osupgrade_image::ImageFile;
use uuid::Uuid;

use super::gather::{Files, open};
use super::uki::{Content, Kernel, Kind, Partition};
use super::verity;
use crate::image::decoded;

const COMPRESSED: [&str; 4] = [".zst", ".xz", ".gz", ".bz2"];

struct SplitFile {
    name: String,
    kind: Kind,
    uuid: Option<Uuid>,
    /// What a signature partition says that it signs.
    root_hash: Option<String>,
}

/// It does not look for the parts that are `given`.
pub(super) fn partitions_beside(
    uki: &ImageFile,
    given: &Files,
) -> Result<Vec<(PartName, ImageFile)>> {
    let kernel = Kernel::read(uki)?;
    let name = uki.name.file_name().unwrap_or_default().to_string_lossy();
    let name = uncompressed(&name);
    let stem = name.strip_suffix(".efi").unwrap_or(name);
    let files = split_files(&uki.name, stem)?;

    let mut parts = Vec::new();
    for partition in kernel.partitions.iter().filter(|partition| !partition.is_shared) {
        let part: PartName = partition.kind.to_string().parse()?;
        if given.contains_key(&part) {
            continue;
        }
        let chosen =
            choose(partition, &files, stem).with_context(|| uki.name.display().to_string());
        if let Some(name) = chosen? {
            parts.push((part, open(&uki.name.with_file_name(name))?));
        }
    }
    Ok(parts)
}

fn split_files(uki: &Path, stem: &str) -> Result<Vec<SplitFile>> {
    let directory = uki.with_file_name(".");
    let failed = || format!("cannot list {}", directory.display());
    let mut files = Vec::new();
    for entry in fs::read_dir(&directory).with_context(failed)? {
        let name = entry.with_context(failed)?.file_name();
        let Some(mut file) = name.to_str().and_then(|name| SplitFile::parse(name, stem)) else {
            continue;
        };
        if file.kind.content == Content::Signature {
            let head = decoded::head(&open(&uki.with_file_name(name))?)?;
            file.root_hash = verity::signed_root_hash(&head);
        }
        files.push(file);
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

fn uncompressed(name: &str) -> &str {
    COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

impl SplitFile {
    /// The type is such as `usr-x86-64-verity`, where the architecture may be left out.
    fn parse(name: &str, stem: &str) -> Option<Self> {
        let middle = uncompressed(name).strip_suffix(".raw")?.strip_prefix(stem)?;
        let middle = middle.strip_prefix('.')?;
        let (kind, uuid) = match middle.split_once('.') {
            Some((kind, uuid)) => (kind, Some(uuid.parse().ok()?)),
            None => (middle, None),
        };
        let first_word = kind.split('-').next()?;
        let system =
            [PartName::ROOT, PartName::USR].into_iter().find(|name| *name == first_word)?;
        let contents = [Content::Signature, Content::HashTree, Content::Data];
        let content = contents.into_iter().find(|content| kind.ends_with(content.suffix()))?;
        Some(Self { name: name.to_owned(), kind: Kind { system, content }, uuid, root_hash: None })
    }
}

/// The name of the partition's file. It is `None` for the signature of a build that has none.
fn choose<'a>(wanted: &Partition, files: &'a [SplitFile], stem: &str) -> Result<Option<&'a str>> {
    let part = wanted.kind;
    let those = |fits: &dyn Fn(&SplitFile) -> bool| {
        let files = files.iter().filter(|file| file.kind == part && fits(file));
        Vec::from_iter(files.map(|file| file.name.as_str()))
    };
    let (all, by_uuid) = (those(&|_| true), those(&|file| file.uuid == wanted.uuid));
    let fitting = match part.content {
        Content::Signature if all.is_empty() => return Ok(None),
        Content::Signature => those(&|file| file.root_hash == wanted.root_hash),
        _ if wanted.uuid.is_none() => all.clone(),
        _ if by_uuid.is_empty() => those(&|file| file.uuid.is_none()),
        _ => by_uuid,
    };
    let by_hand = format!("or give --part {part}=FILE");
    match fitting[..] {
        [one] => Ok(Some(one)),
        [] if all.is_empty() => bail!(
            "its part {part} is missing: there is no {stem}.{}-ARCH{}[.UUID].raw beside it; build \
             with SplitArtifacts=uki,partitions, {by_hand}",
            part.system,
            part.content.suffix()
        ),
        [] => bail!(
            "its part {part} is missing, and only other builds left theirs ({}); empty the \
             directory and build again, {by_hand}",
            all.join(", ")
        ),
        _ => bail!(
            "its part {part} could be any of {}; remove all but one, {by_hand}",
            fitting.join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_catalog::KernelCommandLine;

    use super::*;

    /// `DATA` and `TREE` stand for the UUIDs of this build. A signature partition is that of this
    /// build if it has `MINE` for a UUID.
    fn chosen(names: &str) -> Result<String, String> {
        let ids = [("DATA", "11"), ("TREE", "22"), ("MINE", "33"), ("OLD", "44")];
        let ids = ids.map(|(word, byte)| (word, byte.repeat(16)));
        let hash = format!("{}{}", ids[0].1, ids[1].1);
        let names = ids.iter().fold(names.to_owned(), |text, (word, id)| text.replace(word, id));
        let parse = |name: &str| {
            let file = SplitFile::parse(&format!("os_1.2.{name}"), "os_1.2")?;
            Some(SplitFile { root_hash: name.contains(&ids[2].1).then(|| hash.clone()), ..file })
        };
        let files = Vec::from_iter(names.split_whitespace().filter_map(parse));
        let line = KernelCommandLine::parse(&format!("usrhash={hash}"));
        let partitions = Kernel::new(&line, String::new()).unwrap().partitions;
        let found = partitions.iter().filter_map(|p| choose(p, &files, "os_1.2").transpose());
        let found = found.collect::<Result<Vec<_>>>().map_err(|error| error.to_string())?;
        let found = found.join(" ").replace("os_1.2.", "");
        Ok(ids.iter().fold(found, |text, (word, id)| text.replace(id, word)))
    }

    #[test]
    fn the_files_of_this_build_are_told_from_the_rest() {
        let others = "raw 3.usr-arm64.raw root-arm64.raw usr-arm64.OLD.raw usr-arm64-verity.OLD.raw \
                      usr-arm64.DATA.raw.bmap esp.raw";
        for (own, stale) in [
            (
                "usr-arm64.DATA.raw usr-arm64-verity.TREE.raw usr-arm64-verity-sig.MINE.raw",
                "usr-arm64.raw usr-arm64-verity-sig.OLD.raw",
            ),
            ("usr-x86-64.raw.zst usr-x86-64-verity.raw.xz", ""),
            ("usr.DATA.raw usr-verity.raw", ""),
        ] {
            assert_eq!(chosen(&format!("{others} {stale} {own}")).as_deref(), Ok(own));
        }
    }

    #[test]
    fn a_file_that_is_missing_or_ambiguous_is_never_guessed() {
        for (names, says) in [
            ("usr.raw", "there is no os_1.2.usr-ARCH-verity[.UUID].raw"),
            ("usr.OLD.raw usr-verity.TREE.raw", "part usr is missing, and only other builds"),
            ("usr.raw usr-verity.raw usr-verity-sig.OLD.raw", "part usr-verity-sig is missing"),
            ("usr.raw usr.raw.zst usr-verity.raw", "any of os_1.2.usr.raw, os_1.2.usr.raw.zst"),
        ] {
            let error = chosen(names).unwrap_err();
            assert!(error.contains(says), "{error}");
        }
    }
}
