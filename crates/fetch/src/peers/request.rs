//! What one agent can ask of another, and the path that says it.

use osupgrade_catalog::Checksum;

/// The most blocks in one request, which makes 1 MiB.
pub const MAX_BLOCKS: u32 = 256;

/// An image is named by the checksum of its index. No request can name a file or a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Index(Checksum),
    Blocks { index: Checksum, first: u32, count: u32 },
}

impl Request {
    pub fn index(&self) -> Checksum {
        let (Self::Index(index) | Self::Blocks { index, .. }) = self;
        *index
    }

    pub(super) fn path(&self) -> String {
        let index = hex::encode(self.index().as_bytes());
        match self {
            Self::Index(_) => format!("/v1/{index}/index"),
            Self::Blocks { first, count, .. } => format!("/v1/{index}/blocks/{first}/{count}"),
        }
    }

    pub(super) fn from_path(path: &str) -> Option<Self> {
        match path.split('/').collect::<Vec<_>>()[..] {
            ["", "v1", index, "index"] => Some(Self::Index(index.parse().ok()?)),
            ["", "v1", index, "blocks", first, count] => Some(Self::Blocks {
                index: index.parse().ok()?,
                first: first.parse().ok()?,
                count: count.parse().ok().filter(|count| (1..=MAX_BLOCKS).contains(count))?,
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_paths_of_requests_parse() {
        let index = Checksum::of(b"index");
        for request in [Request::Index(index), Request::Blocks { index, first: 8, count: 256 }] {
            assert_eq!(Request::from_path(&request.path()), Some(request));
        }
        let image = format!("/v1/{}", hex::encode(index.as_bytes()));
        for rest in ["", "/index/", "/../index", "/blocks/0/0", "/blocks/0/257", "/blocks/-1/8"] {
            assert_eq!(Request::from_path(&format!("{image}{rest}")), None, "{rest}");
        }
    }
}
