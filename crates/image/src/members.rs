//! gzip and bzip2 files as their own tools read them: member after member, then any zeros.
//!
//! Parallel compressors write many members, and `dd` or a build system may pad the file to a whole
//! block. The libraries' multi-member readers take those zeros for a damaged member.

use std::io::{self, BufRead, Read};

pub(crate) struct Members<R, D> {
    /// The decoder of the current member, until the input has ended.
    member: Option<D>,
    open: fn(R) -> D,
    close: fn(D) -> R,
}

impl<R, D> Members<R, D> {
    /// `open` makes a decoder of one member, and `close` gives its input back.
    pub(crate) fn new(input: R, open: fn(R) -> D, close: fn(D) -> R) -> Self {
        Self { member: Some(open(input)), open, close }
    }
}

impl<R: BufRead, D: Read> Read for Members<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.member.take() {
            match member.read(buffer) {
                Ok(0) if !buffer.is_empty() => {}
                outcome => {
                    self.member = Some(member);
                    return outcome;
                }
            }
            let mut input = (self.close)(member);
            match input.fill_buf()?.first() {
                Some(1..) => self.member = Some((self.open)(input)),
                _ => skip_padding(input)?,
            }
        }
        Ok(0)
    }
}

/// Reads to the very end, since that is where a download's checksum is checked.
fn skip_padding(mut input: impl BufRead) -> io::Result<()> {
    while let zeros @ [_, ..] = input.fill_buf()? {
        if zeros.iter().any(|byte| *byte != 0) {
            return Err(io::Error::other("there is more data after the zeros at its end"));
        }
        let length = zeros.len();
        input.consume(length);
    }
    Ok(())
}
