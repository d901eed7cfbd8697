//! The other nodes of a site, as a node that stages an image sees them.

use std::net::SocketAddr;

use osupgrade_catalog::Checksum;
use osupgrade_fetch::peers::{Client, Request};

use crate::SharedIndexes;

#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub client: Client,
    /// Those to ask, in this order. There are none for the node that downloads for the others.
    pub peers: Vec<SocketAddr>,
    /// Where to keep each index for the nodes that will ask this one.
    pub indexes: SharedIndexes,
}

impl Site {
    /// The index with this checksum, from the first peer that has it.
    pub(super) async fn index(&self, checksum: Checksum) -> Option<Vec<u8>> {
        for &peer in &self.peers {
            match self.client.get(peer, Request::Index(checksum)).await {
                Ok(bytes) if Checksum::of(&bytes) == checksum => return Some(bytes),
                Ok(_) => tracing::warn!(%peer, "a peer sent a wrong index"),
                Err(cause) => tracing::warn!(%peer, "cannot get the index from a peer: {cause}"),
            }
        }
        None
    }
}
