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
        Self::new(reason, message[..message.floor_char_boundary(1024)].replace('\n', " "))
    }
}
