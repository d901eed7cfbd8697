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
    content: Vec<u8>,
    mode: u32,
}

impl File {
    pub fn text(path: &str, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.to_owned(), content: content.into(), mode: 0o644 }
    }

    pub fn program(path: &str, source: &Path) -> Result<Self> {
        let content = std::fs::read(source).with_context(|| source.display().to_string())?;
        Ok(Self { path: path.to_owned(), content, mode: 0o755 })
    }
}

/// A tar archive of the files and their directories, all owned by root.
pub fn tar(files: &[File]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut append = |path: &Path, kind, mode, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)
    };
    let parents = files.iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1));
    for directory in parents.filter(|path| *path != "").collect::<BTreeSet<_>>() {
        append(directory, EntryType::Directory, 0o755, &[])?;
    }
    for file in files {
        append(file.path.as_ref(), EntryType::Regular, file.mode, &file.content)?;
    }
    Ok(archive.into_inner()?)
}

pub fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}
