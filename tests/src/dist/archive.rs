//! Archives whose bytes depend on their files' content alone.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

pub struct File {
    path: String,
    content: Content,
}

enum Content {
    Text(Vec<u8>),
    Program(Vec<u8>),
    Link(String),
}

impl File {
    pub fn text(path: &str, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.to_owned(), content: Content::Text(content.into()) }
    }

    pub fn program(path: &str, source: &Path) -> Result<Self> {
        let content = std::fs::read(source).with_context(|| source.display().to_string())?;
        Ok(Self { path: path.to_owned(), content: Content::Program(content) })
    }

    pub fn link(path: &str, target: &str) -> Self {
        Self { path: path.to_owned(), content: Content::Link(target.to_owned()) }
    }
}

/// A tar archive of the files and their directories, all owned by root.
pub fn tar(files: &[File]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let parents = files.iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1));
    for directory in parents.filter(|path| *path != "").collect::<BTreeSet<_>>() {
        archive.append_data(&mut header(EntryType::Directory, 0o755, 0), directory, &[][..])?;
    }
    for File { path, content } in files {
        let (mode, bytes) = match content {
            Content::Text(bytes) => (0o644, bytes),
            Content::Program(bytes) => (0o755, bytes),
            Content::Link(target) => {
                archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                continue;
            }
        };
        archive.append_data(
            &mut header(EntryType::Regular, mode, bytes.len()),
            path,
            &bytes[..],
        )?;
    }
    Ok(archive.into_inner()?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(size as u64);
    header
}

pub fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}
