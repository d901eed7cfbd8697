//! The numbers and lists that the index and the patches are made of.

use std::io::{self, Read};

/// Reads the fields that both formats are made of.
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

pub(super) fn put_list<T>(out: &mut Vec<u8>, items: &[T], mut put: impl FnMut(&mut Vec<u8>, &T)) {
    out.extend((items.len() as u32).to_le_bytes());
    items.iter().for_each(|item| put(out, item));
}

pub(super) fn require<T: Into<String>>(
    holds: bool,
    otherwise: impl FnOnce() -> T,
) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, otherwise().into())) }
}
