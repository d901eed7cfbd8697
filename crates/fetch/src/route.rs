//! Where a download gets its next bytes: from each mirror in turn, and last from the origin.
//!
//! Only the caller can tell whether bytes are right. So the client remembers which mirrors served
//! which file, and the caller says when the file that it was reading turned out wrong.

use std::sync::{MutexGuard, PoisonError};

use osupgrade_catalog::Checksum;
use url::Url;

use crate::mirror::{Mirror, file_name};
use crate::{Cause, Client};

/// What the mirrors have served to the downloads of one client.
#[derive(Debug, Default)]
pub(crate) struct MirrorRecord {
    /// The file that was opened last, on a mirror or at its origin.
    last_opened: Option<Checksum>,
    /// Each is a file, and an index into the mirrors. Those in `wrong` are not in `served`.
    served: Vec<(Checksum, usize)>,
    wrong: Vec<(Checksum, usize)>,
}

impl Client {
    /// Says that the file which was opened last has wrong bytes. If a mirror served any of it, this
    /// client never takes that file from that mirror again, and another attempt is worthwhile.
    pub fn blame_mirror(&self) -> Option<&Mirror> {
        let mut record = self.mirror_record();
        let file = record.last_opened.take()?;
        let first = record.served.iter().position(|(served, _)| *served == file)?;
        let (_, mirror) = record.served.remove(first);
        record.wrong.push((file, mirror));
        self.settings.mirrors.get(mirror)
    }

    fn mirror_record(&self) -> MutexGuard<'_, MirrorRecord> {
        self.mirror_record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub(crate) struct Route {
    client: Client,
    file: Checksum,
    name: String,
    /// Why each mirror before the current one was passed over.
    passed_over: Vec<String>,
    /// Whether the current place has given bytes since its last fault.
    pub has_advanced: bool,
    pub skips_origin: bool,
}

impl Route {
    pub(crate) fn new(client: Client, origin: &Url, file: Checksum) -> Self {
        let (name, passed_over) = (file_name(origin, file), Vec::new());
        Self { client, file, name, passed_over, has_advanced: false, skips_origin: false }
    }

    /// The mirror whose turn it is, or `None` in the origin's turn.
    pub(crate) fn mirror(&self) -> Option<&Mirror> {
        self.client.settings.mirrors.get(self.passed_over.len())
    }

    /// The file's URL on that mirror. It fails if the current place is not to be asked.
    pub(crate) fn url_on_mirror(&self) -> Result<Option<Url>, Cause> {
        match self.mirror() {
            None if self.skips_origin => Err(Cause::Refused("only mirrors are asked".to_owned())),
            Some(_) if self.client.mirror_record().wrong.contains(&self.place()) => {
                Err(Cause::Refused("its copy has wrong bytes".to_owned()))
            }
            mirror => Ok(mirror.map(|mirror| mirror.file(&self.name))),
        }
    }

    /// Records that the current place has the file.
    pub(crate) fn opened(&self) {
        let mut record = self.client.mirror_record();
        record.last_opened = Some(self.file);
        if let Some(mirror) = self.mirror().filter(|_| !record.served.contains(&self.place())) {
            tracing::info!(file = self.name, %mirror, "reading from a mirror");
            record.served.push(self.place());
        }
    }

    /// Takes a fault of the current place, and returns whether there is a place to ask at once. A
    /// mirror whose connection broke gets another try, since the origin may be on a metered link.
    pub(crate) fn goes_on_after(&mut self, fault: &Cause) -> bool {
        let may_resume = std::mem::take(&mut self.has_advanced) && fault.is_transient();
        let Some(mirror) = self.mirror() else { return false };
        if !may_resume {
            self.passed_over.push(format!("mirror {mirror}{}: {fault}", self.name));
        }
        true
    }

    /// Goes back to the first mirror, which may have the file by the next attempt. Returns what the
    /// mirrors said, as the end of a message.
    pub(crate) fn start_over(&mut self) -> String {
        match std::mem::take(&mut self.passed_over) {
            none if none.is_empty() => String::new(),
            faults => format!(" ({})", faults.join("; ")),
        }
    }

    fn place(&self) -> (Checksum, usize) {
        (self.file, self.passed_over.len())
    }
}
