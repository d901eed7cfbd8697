//! A release as an OSUpgradeProgress spells it: `spec.image` and `status.staged`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use osupgrade_api::{ImageRef, IndexRef, PartRef, Staged, StagedPartRef};

use crate::{Checksum, DigestSource, IndexLink, PARTS_FEATURE, Part, PartName, PartitionId};
use crate::{Release, StagedPart, StagedRelease, Version};

impl Release {
    /// `requires` is that of the catalog's entry.
    pub fn to_image_ref(&self, requires: &[String]) -> ImageRef {
        let mut image = ImageRef {
            checksum: self.checksum().to_string(),
            signature: self.signature.clone().unwrap_or_default(),
            requires: requires.iter().filter(|name| *name != PARTS_FEATURE).cloned().collect(),
            ..ImageRef::default()
        };
        if let Some(Part { url, size, index, .. }) = self.single() {
            (image.url, image.size, image.index) =
                (url.clone(), *size, index.as_ref().map(index_ref));
        } else {
            image.requires.push(PARTS_FEATURE.to_owned());
            image.parts = self.parts.iter().map(part_ref).collect();
        }
        image
    }

    /// An error begins with the path of the field, from `image` on.
    pub fn from_image_ref(version: Version, image: &ImageRef) -> Result<Self, String> {
        let (checksum, signature) = (parse("checksum", &image.checksum)?, given(&image.signature));
        if image.parts.is_empty() {
            let index = image.index.as_ref().map(index_link).transpose()?;
            let root = Part { size: image.size, index, ..Part::new(&image.url, checksum) };
            return Ok(Self::of_root(version, root, signature));
        }
        let named =
            |each: &PartRef| part(each).map_err(|why| format!("parts[{}].{why}", each.name));
        let parts = image.parts.iter().map(named).collect::<Result<_, _>>()?;
        let release = Self { version, parts, signature };
        match release.checksum() {
            actual if actual == checksum => Ok(release),
            actual => Err(format!("checksum: for this version and these parts it is {actual}")),
        }
    }
}

fn part_ref((name, part): (&PartName, &Part)) -> PartRef {
    PartRef {
        name: name.to_string(),
        url: part.url.clone(),
        url_key: String::new(),
        checksum: part.checksum.to_string(),
        size: part.size,
        index: part.index.as_ref().map(index_ref),
        part_uuid: part.partition.uuid.map(|uuid| uuid.to_string()).unwrap_or_default(),
        part_label: part.partition.label.as_ref().map(ToString::to_string).unwrap_or_default(),
    }
}

fn part(part: &PartRef) -> Result<(PartName, Part), String> {
    let partition = PartitionId {
        uuid: given(&part.part_uuid).map(|text| parse("partUUID", &text)).transpose()?,
        label: given(&part.part_label).map(|text| parse("partLabel", &text)).transpose()?,
    };
    let (url, checksum) = (part.url.clone(), parse("checksum", &part.checksum)?);
    let index = part.index.as_ref().map(index_link).transpose()?;
    Ok((parse("name", &part.name)?, Part { url, checksum, size: part.size, index, partition }))
}

fn index_ref(index: &IndexLink) -> IndexRef {
    IndexRef {
        url: index.url.clone(),
        url_key: String::new(),
        checksum: index.checksum.to_string(),
        signature: index.signature.clone().unwrap_or_default(),
    }
}

fn index_link(index: &IndexRef) -> Result<IndexLink, String> {
    let checksum = parse("index.checksum", &index.checksum)?;
    Ok(IndexLink { url: index.url.clone(), checksum, signature: given(&index.signature) })
}

fn given(text: &str) -> Option<String> {
    Some(text.to_owned()).filter(|text| !text.is_empty())
}

fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|error| format!("{field}: {error}"))
}

impl StagedRelease {
    pub fn to_status(&self, slot: impl Display) -> Staged {
        let mut staged = Staged { slot: slot.to_string(), ..Staged::default() };
        for (name, part) in &self.parts {
            let (digest, size) = (part.digest.to_string(), part.size);
            match name.as_str() {
                PartName::ROOT => (staged.digest, staged.size) = (digest, size),
                _ => staged.parts.push(StagedPartRef { name: name.to_string(), digest, size }),
            }
        }
        staged
    }

    /// `None` if the status is malformed, or has an empty part, which any slot would match.
    pub fn from_status(checksum: Checksum, staged: &Staged) -> Option<Self> {
        let root = given(&staged.digest).map(|_| (PartName::ROOT, &staged.digest, staged.size));
        let others = staged.parts.iter().map(|part| (part.name.as_str(), &part.digest, part.size));
        let read = |(name, digest, size): (&str, &String, u64)| {
            let part =
                StagedPart { digest: digest.parse().ok()?, size, source: DigestSource::Status };
            Some((name.parse().ok()?, part)).filter(|_| size > 0)
        };
        let parts: BTreeMap<_, _> =
            root.into_iter().chain(others).map(read).collect::<Option<_>>()?;
        (!parts.is_empty()).then_some(Self { checksum, parts })
    }
}
