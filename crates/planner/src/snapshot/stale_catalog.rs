//! `catalog.maxStale`: when a copy of the catalog serves in place of its source.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_catalog::Catalog;

use super::time::after;
use super::upgrade::{CatalogState, Upgrade};

/// How far ahead the clock of the controller that made a copy may have been.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Says that an OSUpgrade's catalog is a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaleCatalog {
    pub read: Timestamp,
    pub expires: Timestamp,
    /// Why the source cannot be read.
    pub cause: String,
}

/// It gives times and not an age, which would change the status every second.
impl fmt::Display for StaleCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, expires, cause } = self;
        write!(f, "the catalog's copy from {read:.0} serves until {expires:.0}: {cause}")
    }
}

impl Upgrade {
    /// Takes what the source served at the time `read`, if the source is down and that is recent
    /// enough.
    pub fn fall_back_to(&mut self, copy: Arc<Catalog>, read: Timestamp, now: Timestamp) {
        let max_stale = self.spec.catalog.max_stale;
        let expires = after(read, max_stale.get());
        match &mut self.catalog {
            _ if max_stale.get().is_zero() => {}
            CatalogState::Unavailable(cause) if now >= expires => {
                *cause += &format!("; its copy from {read:.0} is older than maxStale, {max_stale}");
            }
            // A board with no battery boots in the past, where any copy would serve for years.
            CatalogState::Unavailable(cause) if read > after(now, CLOCK_SKEW) => {
                *cause +=
                    &format!("; its copy is from {read:.0}, so this machine's clock is behind");
            }
            CatalogState::Unavailable(cause) => {
                self.stale_catalog = Some(StaleCatalog { read, expires, cause: cause.clone() });
                self.catalog = CatalogState::Ready(copy);
            }
            _ => {}
        }
    }
}
