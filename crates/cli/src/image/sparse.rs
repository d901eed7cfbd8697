//! A temporary copy of an image. It is sparse, and has no name, so it goes with the process however
//! that ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const ZEROS: [u8; 4096] = [0; 4096];

pub(super) struct SparseCopy {
    file: File,
    length: u64,
}

impl SparseCopy {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile().map_err(explain)?, length: 0 })
    }

    pub(super) fn finish(self) -> io::Result<File> {
        self.file.set_len(self.length).map_err(explain).map(|()| self.file)
    }
}

impl Write for SparseCopy {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(64 << 10)];
        if bytes.chunks(ZEROS.len()).any(|part| *part != ZEROS[..part.len()]) {
            self.file.write_all_at(bytes, self.length).map_err(explain)?;
        }
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn explain(cause: io::Error) -> io::Error {
    let advice = "cannot copy it into the temporary directory; set TMPDIR to one with room";
    io::Error::new(cause.kind(), format!("{advice}: {cause}"))
}
