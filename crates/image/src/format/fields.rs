//! The numbers and lists that the index and the patches are made of.

use std::io::{self, Read};

/// Reads the fields that the formats are made of.
pub(super) struct Fields<R>(pub R);

impl<R: Read> Fields<R> {
    pub(super) fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub(super) fn u64(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// Seven bits to a byte, the lowest first. The top bit says that more follow.
    pub(super) fn varint(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..63).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(invalid("a number has over nine bytes"))
    }

    /// A varint whose lowest bit is the sign.
    pub(super) fn signed(&mut self) -> io::Result<i64> {
        self.varint().map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }

    /// A varint of at most `most`.
    pub(super) fn up_to(&mut self, what: &str, most: usize) -> io::Result<usize> {
        let number = self.varint()?;
        require(number <= most as u64, || format!("{what} is {number}, over {most}"))?;
        Ok(number as usize)
    }

    /// A number from 1 to `most`.
    pub(super) fn amount(&mut self, what: &str, most: u32) -> io::Result<u32> {
        let amount = self.u32()?;
        require((1..=most).contains(&amount), || format!("{what} is {amount}, not 1 to {most}"))?;
        Ok(amount)
    }

    /// A count of at most `most`, and that many items.
    pub(super) fn list<T>(
        &mut self,
        what: &str,
        most: usize,
        mut item: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        let count = self.u32()? as usize;
        require(count <= most, || format!("it has {count} {what}, over the limit of {most}"))?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

impl<'a> Fields<&'a [u8]> {
    pub(super) fn bytes(&mut self, length: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// A varint, and that many bytes.
    pub(super) fn counted(&mut self) -> io::Result<&'a [u8]> {
        let length = self.up_to("a length", self.0.len())?;
        self.bytes(length)
    }
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn put_signed(out: &mut Vec<u8>, number: i64) {
    put_varint(out, (number << 1 ^ number >> 63).cast_unsigned());
}

pub(super) fn put_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend(bytes);
}

pub(super) fn put_list<T>(out: &mut Vec<u8>, items: &[T], mut put: impl FnMut(&mut Vec<u8>, &T)) {
    out.extend((items.len() as u32).to_le_bytes());
    items.iter().for_each(|item| put(out, item));
}

pub(super) fn require<T: Into<String>>(
    holds: bool,
    otherwise: impl FnOnce() -> T,
) -> io::Result<()> {
    if holds { Ok(()) } else { Err(invalid(otherwise())) }
}

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
