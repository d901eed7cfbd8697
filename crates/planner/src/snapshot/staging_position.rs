//! How far an agent has come with staging, for telling progress from going round in circles.

use osupgrade_api::Phase;

use super::progress::AgentReport;
use super::reason::Reason;

/// Fewer new bytes than this are no progress, unless they are a hundredth of the whole.
const LEAST_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StagingPosition {
    /// The steps of staging are numbered in their order. Each counts its own bytes.
    step: u8,
    done: u64,
    total: Option<u64>,
}

impl StagingPosition {
    pub(super) fn of(report: Option<&AgentReport>) -> Self {
        let Some(report) = report else { return Self::default() };
        let step = match (report.phase, report.why.reason == Reason::ReusingBlocks) {
            (Phase::Pending, _) => 1,
            (Phase::Downloading, false) => 2,
            (Phase::Downloading, true) => 3,
            (Phase::Writing, true) => 4,
            (Phase::Writing, false) => 5,
            (Phase::Verifying, _) => 6,
            _ => 7,
        };
        Self { step, done: report.bytes_done, total: report.bytes_total }
    }

    /// The new furthest position, if this one is beyond the old.
    pub(super) fn beyond(self, furthest: Self) -> Option<Self> {
        let least = self.total.map_or(LEAST_BYTES, |total| (total / 100).clamp(1, LEAST_BYTES));
        if (self.step, self.done.saturating_sub(least - 1)) > (furthest.step, furthest.done) {
            return Some(self);
        }
        // A delta download that is resumed counts from zero again, but has less left to do.
        let left = self.left().filter(|_| self.step == furthest.step)?;
        let total = Some(furthest.done.saturating_add(left));
        (left.saturating_add(least) <= furthest.left()?).then_some(Self { total, ..furthest })
    }

    fn left(self) -> Option<u64> {
        Some(self.total?.saturating_sub(self.done))
    }
}
