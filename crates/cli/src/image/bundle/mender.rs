//! A Mender artifact of format 3: a tar archive of `version`, a `manifest` of checksums, a header and
//! a payload. The last two are tar archives in turn, and may be compressed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{Checksum, PartName, decode_text};
use osupgrade_image::{ImageFile, decompressed, sha256};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{DAMAGED, Payload, Unpacked, copy_payload, read_metadata, require_inside};

/// `version`, `manifest`, `manifest.sig`, the header and the payload.
const MAX_MEMBERS: usize = 5;

/// A file of the outer archive, which is not compressed.
struct Member {
    name: String,
    offset: u64,
    size: u64,
}

/// The fields of `header-info` that matter here. A payload's `type-info` has only the last.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    payloads: Vec<PayloadInfo>,
    artifact_depends: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct PayloadInfo {
    r#type: Option<String>,
}

pub(super) fn unpack(artifact: &File) -> Result<Unpacked> {
    let members = members(artifact)?;
    let member = |prefix: &str| {
        let found = members.iter().find(|member| member.name.starts_with(prefix));
        found.with_context(|| format!("it has no {prefix}: {DAMAGED}"))
    };
    let read = |member: &Member| read_metadata(member.open(artifact)?, &member.name);
    let version = read(member("version")?)?;
    let format: Value = serde_json::from_slice(&version).context("its version")?;
    ensure!(format["version"] == 3, "it is of format {}; write it as format 3", format["version"]);

    let manifest = parse_manifest(&decode_text(&read(member("manifest")?)?))?;
    let listed = |name: &str| {
        manifest.get(name).copied().with_context(|| format!("its manifest does not list {name}"))
    };
    let header_member = member("header.tar")?;
    let header = read(header_member)?;
    for (name, bytes) in [("version", &version), (&header_member.name, &header)] {
        let matches = sha256(bytes) == listed(name)?;
        ensure!(matches, "its {name} does not match its manifest: {DAMAGED}");
    }
    let boards = check_header(&read_metadata(decompressed(Cursor::new(header))?, "header")?)?;

    let payload = decompressed(BufReader::new(member("data/0000.tar")?.open(artifact)?))?;
    let mut payload = tar::Archive::new(payload);
    let mut files = payload.entries()?;
    let file = files.next().context("its payload is empty")?.context(DAMAGED)?;
    let (name, size) = (name_of(&file)?, file.size());
    let file = copy_payload(file, &name, size, listed(&format!("data/0000/{name}"))?)?;
    ensure!(files.next().is_none(), "its payload has more files than the root file system");
    let image = ImageFile { name: name.into(), file };
    Ok(Unpacked { payloads: vec![Payload { part: PartName::root(), image }], boards })
}

fn members(artifact: &File) -> Result<Vec<Member>> {
    let (length, mut members) = (artifact.metadata()?.len(), Vec::new());
    for entry in tar::Archive::new(artifact).entries_with_seek()? {
        let entry = entry.context(DAMAGED)?;
        let (name, offset, size) = (name_of(&entry)?, entry.raw_file_position(), entry.size());
        ensure!(offset.saturating_add(size) <= length, "it ends within its {name}: {DAMAGED}");
        ensure!(
            !name.contains("-augment"),
            "it has {name}, as a delta artifact does; publish the whole rootfs-image, and let \
             `image pack --from` make the patch"
        );
        ensure!(members.len() < MAX_MEMBERS, "it has {name}, and more than one payload");
        members.push(Member { name, offset, size });
    }
    Ok(members)
}

impl Member {
    fn open(&self, artifact: &File) -> io::Result<io::Take<File>> {
        let mut file = artifact.try_clone()?;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(file.take(self.size))
    }
}

fn name_of(entry: &tar::Entry<'_, impl Read>) -> Result<String> {
    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    require_inside(&name).map(|()| name)
}

/// The lines are as `sha256sum` writes them.
fn parse_manifest(text: &str) -> Result<BTreeMap<String, Checksum>> {
    let parse = |line: &str| {
        let (checksum, name) =
            line.split_once("  ").context("its manifest is not a list of sums")?;
        Ok((name.to_owned(), checksum.parse().context("its manifest")?))
    };
    text.lines().map(parse).collect()
}

/// Refuses what the Mender client would act on and we would not. Returns the device types.
fn check_header(header: &[u8]) -> Result<String> {
    let (mut depends, mut payloads) = (Map::new(), Vec::new());
    for entry in tar::Archive::new(header).entries()? {
        let entry = entry.context(DAMAGED)?;
        let name = name_of(&entry)?;
        if let Some(script) = name.strip_prefix("scripts/") {
            bail!(
                "it has the state script {script}, which osupgrade does not run; move that work \
                 into the image, or into a hook of the OSUpgrade"
            );
        }
        if name == "header-info" || name.ends_with("/type-info") {
            let info: Header = serde_json::from_reader(entry).context(format!("its {name}"))?;
            depends.extend(info.artifact_depends.unwrap_or_default());
            payloads.extend(info.payloads.into_iter().map(|p| p.r#type.unwrap_or_default()));
        }
    }
    ensure!(
        payloads == ["rootfs-image"],
        "its payload is of the type {:?}, and only one rootfs-image can be installed",
        payloads.join(", ")
    );
    let boards = depends.remove("device_type").unwrap_or_default();
    if let Some(key) = depends.keys().next() {
        bail!(
            "it depends on {key}, which nodes would not check; write it without that, and use \
             `catalog add --min-version`"
        );
    }
    Ok(format!("device_type {boards}"))
}
