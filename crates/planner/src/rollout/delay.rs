//! `delayBetweenNodes`: which released nodes still have their place in the budget.

use std::collections::HashSet;

use jiff::Timestamp;
use osupgrade_api::Rollout;

use super::node::RolloutNode;
use crate::snapshot::after;

#[derive(Clone, Default)]
pub(super) struct Delays<'a> {
    /// In the order in which they end.
    running: Vec<Delay<'a>>,
    /// The nodes that are being rolled back, by name. They wait for no delay.
    going_back: HashSet<&'a str>,
}

/// A node that is back in service after its reboot, and keeps its place `until` then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delay<'a> {
    pub(super) node: &'a str,
    pub(super) group: usize,
    pub(super) domain: &'a str,
    pub(super) is_control_plane: bool,
    pub(super) until: Timestamp,
}

impl<'a> Delays<'a> {
    pub(super) fn at(rollout: &Rollout, nodes: &[RolloutNode<'a>], now: Timestamp) -> Self {
        let length = rollout.delay_between_nodes.get();
        if length.is_zero() {
            return Self::default();
        }
        let delay = |node: &RolloutNode<'a>| {
            let until = after(node.progress?.last_release_after_reboot()?, length);
            (now < until && node.lock.is_none() && node.is_owned()).then(|| Delay {
                node: node.name(),
                group: node.group,
                domain: node.domain,
                is_control_plane: node.node.is_control_plane(),
                until,
            })
        };
        let mut running: Vec<_> = nodes.iter().filter_map(delay).collect();
        running.sort_by_key(|delay| delay.until);
        let going_back = nodes.iter().filter(|node| node.direction.is_back);
        Self { running, going_back: going_back.map(RolloutNode::name).collect() }
    }

    pub(super) fn next_end(&self) -> Option<Timestamp> {
        self.running.first().map(|delay| delay.until)
    }

    /// The delays that count when this node wants its turn. A locked node has its turn already.
    pub(super) fn before(&self, node: &RolloutNode<'_>) -> &[Delay<'a>] {
        if node.lock.is_some() || self.going_back.contains(node.name()) {
            &[]
        } else {
            &self.running
        }
    }
}
