//! Condition types, and the one way to update a list of conditions.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// On an OSUpgrade and its groups: some node is not done yet.
pub const PROGRESSING: &str = "Progressing";
/// On both kinds: the target is reached.
pub const COMPLETED: &str = "Completed";
/// On both kinds: the last outcome was a failure.
pub const FAILING: &str = "Failing";
/// On both kinds: the image was found and is trusted.
pub const RELEASE_ACCEPTED: &str = "ReleaseAccepted";
/// On both kinds: nothing forbids the upgrade.
pub const UPGRADEABLE: &str = "Upgradeable";
/// On an OSUpgrade: unavailable nodes are within the budget.
pub const AVAILABLE: &str = "Available";
/// On an OSUpgrade, for kstatus tools. Present only while true.
pub const RECONCILING: &str = "Reconciling";
/// On an OSUpgrade, for kstatus tools. Present only while true.
pub const STALLED: &str = "Stalled";
/// On an OSUpgradeProgress: the agent has work left.
pub const RUNNING: &str = "Running";

/// What a condition says, without its bookkeeping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    status: &'static str,
    reason: String,
    message: String,
}

impl Statement {
    /// `True` or `False`.
    pub fn new(holds: bool, reason: impl Into<String>, message: impl Into<String>) -> Self {
        let status = if holds { "True" } else { "False" };
        Self { status, reason: reason.into(), message: message.into() }
    }

    /// `Unknown`, with the reason `StatusUnknown`.
    pub fn unknown(message: impl Into<String>) -> Self {
        let reason = crate::reason::STATUS_UNKNOWN.into();
        Self { status: "Unknown", reason, message: message.into() }
    }
}

/// The condition of this type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether the condition of this type is `True` or `False`; `None` if it is missing or `Unknown`.
pub fn holds(conditions: &[Condition], type_: &str) -> Option<bool> {
    match find(conditions, type_)?.status.as_str() {
        "True" => Some(true),
        "False" => Some(false),
        _ => None,
    }
}

/// Adds or updates a condition. `lastTransitionTime` moves only with the status, so setting the
/// same statement again leaves the list equal.
pub fn set(
    conditions: &mut Vec<Condition>,
    type_: &str,
    statement: Statement,
    generation: Option<i64>,
    now: Timestamp,
) {
    let Statement { status, reason, message } = statement;
    let since = find(conditions, type_).filter(|old| old.status == status);
    let new = Condition {
        type_: type_.into(),
        status: status.into(),
        reason: if reason.is_empty() { crate::reason::STATUS_UNKNOWN.into() } else { reason },
        message,
        observed_generation: generation,
        last_transition_time: since.map_or(time(now), |old| old.last_transition_time.clone()),
    };
    match conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// An instant as the API server stores it, in whole seconds, so that it compares equal once read back.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::new(second, 500).unwrap()
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut list = Vec::new();
        set(&mut list, FAILING, Statement::new(true, "A", "one"), Some(1), at(10));
        set(&mut list, FAILING, Statement::new(true, "B", "two"), Some(2), at(20));
        assert_eq!(list[0].last_transition_time.0, Timestamp::from_second(10).unwrap());
        assert_eq!((list[0].reason.as_str(), list[0].observed_generation), ("B", Some(2)));

        set(&mut list, FAILING, Statement::unknown("three"), Some(2), at(30));
        assert_eq!(list.len(), 1);
        assert_eq!(list[0].last_transition_time.0.as_second(), 30);
        assert_eq!(holds(&list, FAILING), None);
    }

    #[test]
    fn a_reason_is_never_empty() {
        let mut list = Vec::new();
        set(&mut list, FAILING, Statement::new(true, "", ""), None, at(0));
        assert_eq!(list[0].reason, "StatusUnknown");
    }
}
