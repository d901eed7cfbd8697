//! Files that appear whole, named after their content. So none ever replaces a published one with
//! other bytes, and a cache may keep them for ever.
//!
//! While it is being written a file has no name, so a command that is killed leaves nothing behind.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use osupgrade_catalog::Checksum;

use crate::format::{Extent, skippable_header};
use crate::hash::{Hasher, sha256};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedFile {
    pub name: String,
    pub checksum: Checksum,
    pub length: u64,
}

#[derive(Debug)]
pub(super) struct Directory {
    path: PathBuf,
    /// How the names begin, in letters that no server, shell or URL treats specially.
    stem: String,
}

/// A finished file that has no name yet.
#[derive(Debug)]
pub(super) struct Finished {
    pub about: PackedFile,
    content: File,
}

pub(super) struct Draft<'a> {
    directory: &'a Directory,
    file: BufWriter<File>,
    hasher: Hasher,
    length: u64,
}

/// Bytes that wait for their place in a file.
pub(super) struct Spool(BufWriter<File>);

impl Directory {
    pub(super) fn create(path: &Path, name: &str) -> io::Result<Self> {
        fs::create_dir_all(path).map_err(|error| at(path, &error))?;
        let stem = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let stem = if stem.starts_with(['.', '-']) { format!("v{stem}") } else { stem };
        Ok(Self { path: path.to_owned(), stem })
    }

    pub(super) fn draft(&self) -> io::Result<Draft<'_>> {
        let Spool(file) = self.spool()?;
        Ok(Draft { directory: self, file, hasher: Hasher::new(), length: 0 })
    }

    pub(super) fn spool(&self) -> io::Result<Spool> {
        let file = tempfile::tempfile_in(&self.path).map_err(|error| at(&self.path, &error))?;
        Ok(Spool(BufWriter::new(file)))
    }

    pub(super) fn save(&self, Finished { about, mut content }: Finished) -> io::Result<PackedFile> {
        // A web server must be able to read it, as far as the umask allows.
        let mut builder = tempfile::Builder::new();
        let mut copy =
            builder.permissions(Permissions::from_mode(0o666)).tempfile_in(&self.path)?;
        content.rewind()?;
        io::copy(&mut content, copy.as_file_mut())?;
        copy.as_file().sync_all()?;
        let path = self.path.join(&about.name);
        copy.persist(&path).map_err(|failure| at(&path, &failure.error))?;
        Ok(about)
    }
}

impl Draft<'_> {
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub(super) fn write_skippable(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let length = bytes.len() as u32;
        self.write(&skippable_header(length))?;
        let extent = Extent { offset: self.length, length, checksum: sha256(bytes) };
        self.write(bytes).map(|()| extent)
    }

    pub(super) fn append(&mut self, Spool(spool): Spool) -> io::Result<()> {
        let mut spool = BufReader::with_capacity(1 << 20, spool.into_inner()?);
        spool.rewind()?;
        while let bytes @ [_, ..] = spool.fill_buf()? {
            let length = bytes.len();
            self.write(bytes)?;
            spool.consume(length);
        }
        Ok(())
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn finish(self, extension: &str) -> io::Result<Finished> {
        let checksum = self.hasher.finish();
        let digits = checksum.to_string();
        let name =
            format!("{}-{}.{extension}", self.directory.stem, &digits["sha256:".len()..][..12]);
        let about = PackedFile { name, checksum, length: self.length };
        Ok(Finished { about, content: self.file.into_inner()? })
    }
}

impl Spool {
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub(super) fn write_skippable(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(&skippable_header(bytes.len() as u32))?;
        self.write(bytes)
    }
}

fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
