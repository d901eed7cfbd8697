//! The blocks that other nodes of the site have.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use osupgrade_catalog::Checksum;
use osupgrade_fetch::Cause;
use osupgrade_fetch::peers::{MAX_BLOCKS, Request};
use tokio::runtime::Handle;

use super::BlockSource;
use crate::Error;
use crate::delta::Site;
use crate::delta::assembly::Assembly;
use crate::format::{GROUP, GROUP_BLOCKS};
use crate::slot::is_zeros;

/// The pause before each round. A peer whose agent is restarting is worth this wait, since the
/// origin costs the site's uplink.
const ROUNDS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(8)];

pub(in crate::delta) struct Peers {
    pub site: Site,
    /// The checksum of the index, by which peers know the image.
    pub index: Checksum,
}

impl BlockSource for Peers {
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let mut peers = self.site.peers.clone();
        for pause in ROUNDS {
            if peers.is_empty() || assembly.is_complete() {
                break;
            }
            wait(assembly, tokio::time::sleep(pause))?;
            for peer in std::mem::take(&mut peers) {
                if let Err(cause) = self.take_from(peer, assembly)? {
                    tracing::warn!(%peer, "cannot get blocks from a peer: {cause}");
                    peers.extend(cause.is_transient().then_some(peer));
                }
            }
        }
        Ok(())
    }
}

impl Peers {
    /// Asks one peer for all that is missing. The inner error is the peer's fault.
    fn take_from(
        &self,
        peer: SocketAddr,
        assembly: &mut Assembly,
    ) -> Result<Result<(), Cause>, Error> {
        let mut next = 0;
        while let Some(blocks) = missing_from(assembly, next) {
            let (first, count) = (blocks.start, blocks.end - blocks.start);
            let request = Request::Blocks { index: self.index, first, count };
            let bytes = match wait(assembly, self.site.client.get(peer, request))? {
                Ok(bytes) => bytes,
                Err(cause) => return Ok(Err(cause)),
            };
            assembly.progress.send_modify(|progress| progress.from_peers += bytes.len() as u64);
            assembly.offer(first, &bytes)?;
            // A peer sends zeros for what it lacks.
            let mut groups = blocks.clone().step_by(GROUP_BLOCKS as usize).zip(bytes.chunks(GROUP));
            if groups.any(|(block, group)| assembly.lacks(block) && !is_zeros(group)) {
                return Ok(Err(Cause::Refused("its blocks do not match the index".into())));
            }
            next = blocks.end;
        }
        Ok(Ok(()))
    }
}

/// The next missing blocks in a row, as many as one request can ask for.
fn missing_from(assembly: &Assembly, block: u32) -> Option<Range<u32>> {
    let start = (block..assembly.index.header.blocks()).find(|block| assembly.lacks(*block))?;
    let count = (start..start + MAX_BLOCKS).take_while(|block| assembly.lacks(*block)).count();
    Some(start..start + count as u32)
}

fn wait<T>(assembly: &Assembly, work: impl Future<Output = T>) -> Result<T, Error> {
    Handle::current().block_on(assembly.cancel.run_until_cancelled(work)).ok_or(Error::Cancelled)
}
