use osupgrade_api::reason;
use serde::{Deserialize, Serialize};

/// Why something happened, in one word. It is parsed once, so that no decision compares text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Reason {
    DowngradeNotAllowed,
    DownloadFailed,
    DrainTimeout,
    HookFailed,
    NoFallback,
    ProgressDeadlineExceeded,
    RebootFailed,
    ReusingBlocks,
    RolledBack,
    SoakFailed,
    /// One that no decision depends on. The planner only passes it on.
    Other(String),
}

impl Reason {
    const KNOWN: [Self; 10] = [
        Self::DowngradeNotAllowed,
        Self::DownloadFailed,
        Self::DrainTimeout,
        Self::HookFailed,
        Self::NoFallback,
        Self::ProgressDeadlineExceeded,
        Self::RebootFailed,
        Self::ReusingBlocks,
        Self::RolledBack,
        Self::SoakFailed,
    ];

    pub fn as_str(&self) -> &str {
        match self {
            Self::DowngradeNotAllowed => reason::DOWNGRADE_NOT_ALLOWED,
            Self::DownloadFailed => reason::DOWNLOAD_FAILED,
            Self::DrainTimeout => reason::DRAIN_TIMEOUT,
            Self::HookFailed => reason::HOOK_FAILED,
            Self::NoFallback => reason::NO_FALLBACK,
            Self::ProgressDeadlineExceeded => reason::PROGRESS_DEADLINE_EXCEEDED,
            Self::RebootFailed => reason::REBOOT_FAILED,
            Self::ReusingBlocks => reason::REUSING_BLOCKS,
            Self::RolledBack => reason::ROLLED_BACK,
            Self::SoakFailed => reason::SOAK_FAILED,
            Self::Other(word) => word,
        }
    }
}

impl Default for Reason {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl<Word: AsRef<str>> From<Word> for Reason {
    fn from(word: Word) -> Self {
        let known = Self::KNOWN.into_iter().find(|known| known.as_str() == word.as_ref());
        known.unwrap_or_else(|| Self::Other(word.as_ref().into()))
    }
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.as_str().into()
    }
}

/// Why something happened: one word for programs, and a sentence for people.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReasonAndMessage {
    pub reason: Reason,
    pub message: String,
}

impl ReasonAndMessage {
    pub fn new(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    /// What an agent reported, cut down so that it is fit for an OSUpgrade's status, an Event and
    /// the label of a metric.
    pub(super) fn from_agent(reason: &str, message: &str) -> Self {
        let is_word =
            (1..=128).contains(&reason.len()) && reason.bytes().all(|b| b.is_ascii_alphanumeric());
        let reason = if is_word { reason } else { reason::STATUS_UNKNOWN };
        Self::new(reason, one_line(message, 1024))
    }
}

/// At most `limit` bytes of someone else's text, with no control character that could start a line
/// of its own in a log or move a terminal's cursor.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let line = text.replace(char::is_control, " ");
    match line.len() <= limit {
        true => line,
        false => format!("{}...", &line[..line.floor_char_boundary(limit - 3)]),
    }
}
