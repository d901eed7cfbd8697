//! The agent's series.

use std::sync::{Arc, Mutex, PoisonError};

use osupgrade_api::Phase;
use osupgrade_image::Progress;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::decide::Snapshot;

const PHASES: [Phase; 9] = [
    Phase::Pending,
    Phase::Downloading,
    Phase::Writing,
    Phase::Verifying,
    Phase::Staged,
    Phase::Rebooting,
    Phase::Completed,
    Phase::Failed,
    Phase::Rejected,
];

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub(super) struct Metrics {
    info: Family<Labels, Gauge>,
    shown_info: Arc<Mutex<Labels>>,
    phase: Family<Labels, Gauge>,
    downloaded: Counter,
    from_peers: Counter,
    to_peers: Counter,
    written: Counter,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { info, phase, downloaded, from_peers, to_peers, written, .. } = metrics.clone();
        let registry = registry.sub_registry_with_prefix("osupgrade_agent");
        registry.register("info", "The OS version that the node runs, and its slot", info);
        registry.register("phase", "How many of the node's upgrades are in each phase", phase);
        registry.register(
            "downloaded_bytes",
            "Bytes of images from origins and mirrors",
            downloaded,
        );
        registry.register("peer_received_bytes", "Bytes of images from other nodes", from_peers);
        registry.register("peer_sent_bytes", "Bytes of images served to other nodes", to_peers);
        registry.register("written_bytes", "Bytes written to the idle slot", written);
        metrics
    }

    pub(super) fn show(&self, seen: &Snapshot) {
        let version = seen.host.version.as_ref().map(ToString::to_string);
        let slot = seen.host.slots.as_ref().map(|slots| slots.boot.slot.to_string());
        let info =
            vec![("version", version.unwrap_or_default()), ("slot", slot.unwrap_or_default())];
        self.info.get_or_create(&info).set(1);
        let mut shown = self.shown_info.lock().unwrap_or_else(PoisonError::into_inner);
        if *shown != info {
            self.info.remove(&std::mem::replace(&mut *shown, info));
        }

        let progresses = seen.own_progresses();
        for phase in PHASES {
            let statuses =
                progresses.iter().filter_map(|progress| progress.object.current_status());
            let count = statuses.filter(|status| status.phase == phase).count();
            self.phase.get_or_create(&vec![("phase", phase.to_string())]).set(count as i64);
        }
    }

    /// Counts the bytes that a job has moved between two looks at it.
    pub(super) fn count(&self, before: &Progress, after: &Progress) {
        let (before, after) = (before.totals(), after.totals());
        // A download that starts over goes back, and is counted from there.
        self.downloaded.inc_by(after.downloaded.saturating_sub(before.downloaded));
        self.from_peers.inc_by(after.from_peers.saturating_sub(before.from_peers));
        self.written.inc_by(after.written.saturating_sub(before.written));
    }

    pub(super) fn count_served(&self, bytes: usize) {
        self.to_peers.inc_by(bytes as u64);
    }
}
