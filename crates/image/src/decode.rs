//! Decompression, chosen by content.

use std::io::{self, BufRead, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

use crate::members::Members;
use crate::{Error, bundle, sniff, superblock};

/// A decoder may keep 128 MiB of history: enough for `zstd --long` and `xz -9`.
const WINDOW_LOG: u32 = 27;
const WINDOW_TOO_LARGE: &str =
    "compressed with a window over 128 MiB; use at most `zstd --long=27` or `xz -9`";
/// Enough for any magic number, and for the header of a zstd frame.
const MAGIC: usize = 18;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    Raw,
    Zstd,
    Gzip,
    Xz,
    Bzip2,
}

/// The decoded bytes of an image. Whatever is not the image of a partition gives an error.
pub(crate) struct Decoder {
    compression: Compression,
    /// Already taken from `reader`, and yet to be handed on.
    head: Cursor<Vec<u8>>,
    reader: Box<dyn Read + Send>,
    tail: Vec<u8>,
    declared: Option<u64>,
    /// How many bytes `fill` has handed on.
    decoded: u64,
}

impl Decoder {
    /// Reads as much as it takes to tell what the file is.
    ///
    /// An [`Error`] inside an error of `input` comes back out as itself.
    pub(crate) fn new(mut input: impl BufRead + Send + 'static) -> Result<Self, Error> {
        let mut magic = Vec::new();
        let read = input.by_ref().take(MAGIC as u64).read_to_end(&mut magic);
        read.map_err(|error| Compression::Raw.explain(error))?;
        let compression = Compression::of(&magic);
        let declared = match compression {
            Compression::Zstd => zstd::zstd_safe::get_frame_content_size(&magic).ok().flatten(),
            _ => None,
        };
        let mut reader = compression
            .reader(Cursor::new(magic).chain(input))
            .map_err(|error| compression.explain(error))?;

        let mut head = Vec::new();
        let read = reader.by_ref().take(sniff::HEAD as u64).read_to_end(&mut head);
        // A login page fails its checksum too, but that is not what the user needs to hear.
        sniff::check_head(&head)?;
        if Compression::of(&head) != Compression::Raw {
            return Err(Error::Unsupported("compressed twice; publish it compressed once"));
        }
        if read.map_err(|error| compression.explain(error))? == 0 {
            return Err(Error::Unsupported("empty"));
        }
        Ok(Self {
            compression,
            head: Cursor::new(head),
            reader,
            tail: Vec::new(),
            declared,
            decoded: 0,
        })
    }

    pub(crate) fn is_raw(&self) -> bool {
        self.compression == Compression::Raw
    }

    pub(crate) fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// A length that the decoded image has at least, by its own header.
    pub(crate) fn declared_length(&self) -> Option<u64> {
        self.declared
    }

    /// Fills `buffer`, or less of it once the image has ended and passed its last checks.
    pub(crate) fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut source = (&mut self.head).chain(&mut self.reader);
        let mut length = 0;
        while length < buffer.len() {
            match source.read(&mut buffer[length..]) {
                Ok(0) => break,
                Ok(read) => length += read,
                Err(error) => return Err(self.compression.explain(error)),
            }
        }
        self.tail.extend_from_slice(&buffer[length.saturating_sub(bundle::TAIL)..length]);
        self.tail.drain(..self.tail.len().saturating_sub(bundle::TAIL));
        self.decoded += length as u64;
        if length < buffer.len() {
            sniff::check_tail(&self.tail)?;
            superblock::check_length(self.head(), self.decoded)?;
        }
        Ok(length)
    }
}

/// The bytes of a file in any of the compressions, or in none, whatever they hold.
pub fn decompressed(mut input: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    Compression::of(input.fill_buf()?).reader(input)
}

impl Compression {
    fn of(magic: &[u8]) -> Self {
        match magic {
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bzip2,
            _ => Self::Raw,
        }
    }

    /// Each reads member after member, as parallel compressors write them, and so ends only
    /// where `input` does. That end is where the checksum is checked.
    fn reader(self, input: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Raw => Box::new(input),
            Self::Gzip => Box::new(Members::new(input, GzDecoder::new, GzDecoder::into_inner)),
            Self::Bzip2 => Box::new(Members::new(input, BzDecoder::new, BzDecoder::into_inner)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::Xz => {
                use liblzma::stream::{CONCATENATED, Stream};
                let memory = (1 << WINDOW_LOG) + (1 << 20);
                let stream = Stream::new_stream_decoder(memory, CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
        })
    }

    fn explain(self, error: io::Error) -> Error {
        let cause = match error.downcast::<Error>() {
            Ok(error) => return error,
            Err(cause) => cause,
        };
        let compression = match self {
            _ if cause.raw_os_error().is_some() => return Error::Read(cause),
            Self::Raw => return Error::Read(cause),
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        };
        // zstd tells its errors apart by text alone.
        if cause.to_string().contains("memory") {
            return Error::Unsupported(WINDOW_TOO_LARGE);
        }
        Error::Damaged { compression, cause }
    }
}
