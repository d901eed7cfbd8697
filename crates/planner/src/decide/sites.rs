//! Nodes that share a download: those with one value of `siteKey` that install the same image.
//!
//! One node of a site downloads from the origin, while the others wait. Each node that has the image
//! then serves a few others. None of this is about safety: an agent whose peers fail it turns to the
//! origin.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use osupgrade_api::Phase;

use crate::rollout::{Blocker, NodeState, RolloutNode, RolloutState};

/// How many nodes one serves at a time. They share its disk and its limit on the rate, whose least
/// useful value in docs/guides/sites.md follows from this. An agent takes 8 connections at most.
const MAX_SERVED: usize = 4;
/// How many peers a node is told. It asks a later one only for what the first did not give.
const MAX_PEERS: usize = 3;

pub(super) struct Sites<'a> {
    label: &'a str,
    sites: BTreeMap<SiteId<'a>, Site<'a>>,
}

/// The value of the label, and the checksum of the image.
type SiteId<'a> = (&'a str, &'a str);

#[derive(Default)]
struct Site<'a> {
    /// The nodes that have the image and are in service, with their addresses.
    servers: Vec<(&'a RolloutNode<'a>, SocketAddr)>,
    /// The nodes that are getting the image, by the address of their first peer.
    served: BTreeMap<SocketAddr, Vec<&'a str>>,
    /// A node that will be able to serve: it is getting the image, or has it and is being rebooted.
    awaited: Option<&'a str>,
}

impl<'a> Sites<'a> {
    pub(super) fn of(rollout: &'a RolloutState<'a>) -> Self {
        let mut all = Self { label: &rollout.spec.rollout.site_key, sites: BTreeMap::new() };
        for node in &rollout.nodes {
            if let Some((id, address)) = all.membership(node) {
                all.sites.entry(id).or_default().add(node, address);
            }
        }
        all
    }

    /// Notes that the node begins its download, and gives the peers that it is to ask. It is `None`
    /// if the node has to wait for another of its site.
    pub(super) fn start(&mut self, node: &'a RolloutNode<'a>) -> Option<Vec<SocketAddr>> {
        let Some((id, _)) = self.membership(node) else { return Some(Vec::new()) };
        let site = self.sites.entry(id).or_default();
        if site.wait_for().is_some() {
            return None;
        }
        let peers = site.peers();
        site.add_download(node.name(), peers.first().copied());
        Some(peers)
    }

    /// Why the node's download cannot begin, if its site is the cause.
    pub(super) fn awaited_by(&self, node: &RolloutNode<'a>) -> Option<Blocker> {
        let (id, _) = self.membership(node).filter(|_| node.state == NodeState::Checked)?;
        let other = self.sites.get(&id)?.wait_for()?;
        let cause = format!("it shares a download with {other}, and waits for that node");
        Some(Blocker::NodeNotStaged { node: node.name().into(), cause })
    }

    /// Holds the turn of a node while another is getting the image from it.
    pub(super) fn served_by(&self, node: &RolloutNode<'a>) -> Option<Blocker> {
        let (id, address) = self.membership(node)?;
        let peer = self.sites.get(&id)?.served.get(&address)?.first()?;
        Some(Blocker::ServingPeer { node: node.name().into(), peer: (*peer).into() })
    }

    /// A node is in no site unless its agent serves peers, and its image has an index. Nor is one
    /// that goes back by a slot switch, which should wait for nobody.
    fn membership(&self, node: &RolloutNode<'a>) -> Option<(SiteId<'a>, SocketAddr)> {
        let value = node.node.labels.get(self.label).filter(|value| !value.is_empty())?;
        let spec = &node.progress.filter(|progress| !progress.spec.switch_slot)?.spec;
        let image = spec.image.as_ref()?;
        let has_index = image.index.is_some() || image.parts.iter().any(|p| p.index.is_some());
        let address = node.inventory?.peer_address.filter(|_| has_index)?;
        Some(((value, &image.checksum), address))
    }
}

impl<'a> Site<'a> {
    fn add(&mut self, node: &'a RolloutNode<'a>, address: SocketAddr) {
        use NodeState::{Ahead, Done, PostBoot, Rebooting, Soaking, Staged, Staging};
        let Some(progress) = node.progress else { return };
        let has_image = matches!(progress.phase(), Some(Phase::Staged | Phase::Completed));
        match node.state {
            Staging => {
                let first_peer = progress.spec.peers.first().and_then(|peer| peer.parse().ok());
                self.add_download(node.name(), first_peer);
            }
            Staged | Rebooting | PostBoot if node.lock.is_some() => {
                self.awaited.get_or_insert(node.name());
            }
            Staged | Soaking { .. } | Done | Ahead if has_image && node.node.is_ready() => {
                self.servers.push((node, address));
            }
            _ => {}
        }
    }

    fn add_download(&mut self, node: &'a str, first_peer: Option<SocketAddr>) {
        self.awaited.get_or_insert(node);
        first_peer.into_iter().for_each(|peer| self.served.entry(peer).or_default().push(node));
    }

    fn load(&self, server: &SocketAddr) -> usize {
        self.served.get(server).map_or(0, Vec::len)
    }

    /// The node that one more download has to wait for, if no server has room for it.
    fn wait_for(&self) -> Option<&'a str> {
        let is_full = |(_, address): &(_, SocketAddr)| self.load(address) >= MAX_SERVED;
        self.awaited.filter(|_| self.servers.iter().all(is_full))
    }

    /// The peers for one more node.
    fn peers(&self) -> Vec<SocketAddr> {
        let mut servers = self.servers.clone();
        // A staged node still has the index, and a slot that nothing has written to. Of those, the
        // ones whose turn comes last are best, since serving holds up a turn.
        servers.sort_by_key(|(node, address)| {
            let (load, is_staged) = (self.load(address), node.state == NodeState::Staged);
            (load >= MAX_SERVED, !is_staged, Reverse(node.group), load)
        });
        servers.iter().take(MAX_PEERS).map(|(_, address)| *address).collect()
    }
}
