use serde::{Deserialize, Serialize};

/// Why something happened: one word for programs, and a sentence for people.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReasonAndMessage {
    pub reason: String,
    pub message: String,
}

impl ReasonAndMessage {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    /// What an agent reported, cut down so that it is fit for an OSUpgrade's status, an Event and
    /// the label of a metric.
    pub(super) fn from_agent(reason: &str, message: &str) -> Self {
        let is_word =
            (1..=128).contains(&reason.len()) && reason.bytes().all(|b| b.is_ascii_alphanumeric());
        let reason = if is_word { reason } else { osupgrade_api::reason::STATUS_UNKNOWN };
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
