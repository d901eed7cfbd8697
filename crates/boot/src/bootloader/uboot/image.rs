//! The format of U-Boot's environment: a CRC-32, a counter if there are two copies, the variables.

use crate::bootloader::variables::Variables;

const CRC: usize = 4;

/// One copy whose checksum holds.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Image {
    /// Which of two copies is newer. `None` in a single environment.
    pub(super) counter: Option<u8>,
    pub(super) variables: Variables,
}

impl Image {
    pub(super) fn parse(bytes: &[u8], redundant: bool) -> Option<Self> {
        let (crc, rest) = bytes.split_first_chunk::<CRC>()?;
        let (counter, data) = rest.split_at_checked(usize::from(redundant))?;
        (u32::from_ne_bytes(*crc) == crc32fast::hash(data)).then(|| {
            let entries = data.split(|&byte| byte == 0).take_while(|entry| !entry.is_empty());
            Self {
                counter: counter.first().copied(),
                variables: Variables(entries.map(Vec::from).collect()),
            }
        })
    }

    /// Whether U-Boot prefers this, the second copy, to the first.
    pub(super) fn supersedes(&self, first: &Self) -> bool {
        match (first.counter, self.counter) {
            (Some(255), Some(0)) => true,
            (Some(0), Some(255)) => false,
            (first, second) => second > first,
        }
    }
}

/// A copy as large as `old`, or `None` if the variables do not fit.
///
/// It keeps the padding of `old`, so that few sectors change.
pub(super) fn pack(variables: &Variables, counter: Option<u8>, old: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = vec![0; CRC];
    bytes.extend(counter);
    let data = bytes.len();
    bytes.extend(variables.0.iter().flat_map(|entry| entry.iter().chain(&[0])));
    bytes.push(0);
    if bytes.len() > old.len() {
        return None;
    }
    bytes.resize(old.len(), if old.last() == Some(&0xff) { 0xff } else { 0 });
    let crc = crc32fast::hash(&bytes[data..]);
    bytes[..CRC].copy_from_slice(&crc.to_ne_bytes());
    Some(bytes)
}
