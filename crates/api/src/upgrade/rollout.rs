use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::crd::NAME_PATTERN;
use crate::{Amount, Check, Duration, Gate, LabelSelector, OnFailure};

/// How many nodes go at a time, in which order, when, and what halts the rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "type(self.maxUnavailable) == int ? self.maxUnavailable != 0 : self.maxUnavailable != '0%'",
    "message": "maxUnavailable must be at least 1; to stop the rollout, set paused: true",
}, {
    "rule": "duration(self.progressDeadline) >= duration('1s')",
    "message": "progressDeadline must be at least 1s",
}, {
    "rule": "duration(self.stagingRetryInterval) == duration('0s') || duration(self.stagingRetryInterval) >= duration('1s')",
    "message": "stagingRetryInterval must be at least 1s, or 0s for never",
}]))]
pub struct Rollout {
    /// How many selected nodes may be out of service at once, whatever the cause: a number, or a
    /// percentage, rounded down and at least 1. Control-plane nodes always go one at a time.
    pub max_unavailable: Amount,
    /// How long a node keeps its place in maxUnavailable after it has rebooted and is back in
    /// service. It does not hold nodes that go back to allowDowngradeTo.
    pub delay_between_nodes: Duration,
    /// How many nodes may download and write their image at once. They keep serving meanwhile.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_staging: u32,
    /// Halt when more nodes than this have failed after they were cordoned: a number, or a
    /// percentage, rounded down.
    pub max_failures: Amount,
    /// What happens when more than maxFailures nodes have failed after trying the new image. Halt:
    /// nothing more. Rollback: each node that this rollout moved goes back to what it ran before.
    pub on_failure: OnFailure,
    /// Halt when more nodes than this have failed without being disturbed, as by a wrong checksum:
    /// a number, or a percentage, rounded up.
    pub max_staging_failures: Amount,
    /// How long a node that could not get its image waits before it tries again. It does not count
    /// as failed meanwhile. With 0s it fails instead. A wrong checksum or signature always fails.
    pub staging_retry_interval: Duration,
    /// How long a node may show no progress before it counts as timed out. Time spent waiting for
    /// its turn does not count.
    pub progress_deadline: Duration,
    /// A node label, such as topology.kubernetes.io/zone. If set, only nodes with the same value
    /// are out of service together.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 317))]
    pub topology_key: String,
    /// A node label. Of the nodes with the same value, one downloads the image, and the others get
    /// it from that one. It needs agents that serve their peers, and an image with an index.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 317))]
    pub site_key: String,
    /// When nodes may be drained and rebooted. None means always. Staging goes on outside them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// Periods in which nothing starts, staging included.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub freezes: Vec<Freeze>,
    /// Sets of nodes that are rebooted in this order. A node is in the first that matches.
    /// Control-plane nodes in none form a first group, "control-plane"; the other nodes a last
    /// one, "default". A group with no nodes holds up those after it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "each group needs a name of its own",
    }]))]
    pub groups: Vec<Group>,
    /// Prometheus queries, and expressions over objects, that must all pass before each node is
    /// taken out of service, on the way back to allowDowngradeTo as well.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub gates: Vec<Gate>,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: Amount::Count(1),
            delay_between_nodes: Duration::default(),
            max_staging: 10,
            max_failures: Amount::Count(0),
            on_failure: OnFailure::Halt,
            max_staging_failures: Amount::Percent(10),
            staging_retry_interval: Duration::from_secs(15 * 60),
            progress_deadline: Duration::from_secs(30 * 60),
            topology_key: String::new(),
            site_key: String::new(),
            windows: Vec::new(),
            freezes: Vec::new(),
            groups: Vec::new(),
            gates: Vec::new(),
        }
    }
}

/// A time of the week or of the month in which nodes may be drained and rebooted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which the window opens, Mon to Sun. None means every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// Which of those days in each month: 1 to 5, or -1 for the last. With days [Tue], [2] is the
    /// second Tuesday. None means every week.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 6))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.all(week, week == -1 || week >= 1 && week <= 5)",
        "message": "a week of the month is 1 to 5, or -1 for the last",
    }]))]
    pub weeks_of_month: Vec<i32>,
    /// When it opens, as "22:00", in quotes.
    #[schemars(length(max = 5), pattern("^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// When it closes, as "04:00", in quotes. A time that is not after start is on the next day.
    #[schemars(length(max = 5), pattern("^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub end: String,
    /// The time zone of start and end, by its IANA name, such as Europe/Berlin.
    #[serde(default = "utc")]
    #[schemars(length(min = 1, max = 64))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "timestamp(0).getHours(self) >= 0",
        "message": "must be an IANA time zone, such as Europe/Berlin",
    }]))]
    pub time_zone: String,
}

fn utc() -> String {
    "UTC".into()
}

impl Default for Window {
    fn default() -> Self {
        Self {
            days: Vec::new(),
            weeks_of_month: Vec::new(),
            start: "00:00".into(),
            end: "24:00".into(),
            time_zone: utc(),
        }
    }
}

/// A day of the week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// A period in which nothing starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.start < self.end",
    "message": "a freeze must end after it starts",
}]))]
pub struct Freeze {
    /// What the status calls it.
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub name: String,
    /// When it starts, as 2026-12-20T00:00:00Z.
    #[serde(deserialize_with = "time_or_latest")]
    #[schemars(with = "Time")]
    pub start: Time,
    /// When it ends, as 2027-01-04T00:00:00Z.
    #[serde(deserialize_with = "time_or_latest")]
    #[schemars(with = "Time")]
    pub end: Time,
}

/// People write 9999-12-31 for "until further notice", which is a day later than a [`Timestamp`] can be.
fn time_or_latest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.parse() {
        Ok(at) => Ok(Time(at)),
        Err(_) if text.starts_with("9999-12-") => Ok(crate::condition::time(Timestamp::MAX)),
        Err(error) => Err(D::Error::custom(error)),
    }
}

impl Default for Freeze {
    fn default() -> Self {
        let epoch = Time(Timestamp::UNIX_EPOCH);
        Self { name: String::new(), start: epoch.clone(), end: epoch }
    }
}

/// A set of nodes that is rebooted before those of later groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.maxUnavailable) || (type(self.maxUnavailable) == int ? self.maxUnavailable != 0 : self.maxUnavailable != '0%')",
    "message": "maxUnavailable must be at least 1",
}, {
    "rule": "!has(self.checks) || size(self.checks) == 0 || duration(self.soak) > duration('0s')",
    "message": "checks run during the soak, so give the group a soak, such as 10m",
}]))]
pub struct Group {
    /// What the status and approvals call it. A group named "control-plane" or "default" also
    /// takes the nodes of that implicit group.
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub name: String,
    /// Which of the upgrade's nodes are in it, as a label selector. Absent selects all
    /// that no earlier group has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// How many of this group's nodes may be out of service at once: a number or a percentage.
    /// rollout.maxUnavailable holds as well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
    /// How long each upgraded node must stay Ready before it counts as done, and so before the
    /// next group starts. One that does not counts as failed.
    #[serde(default)]
    pub soak: Duration,
    /// Prometheus queries, and expressions over objects, that must hold throughout each node's soak.
    /// One that has no data, or cannot be evaluated, makes the soak last until it passes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub checks: Vec<Check>,
    /// Reboot no node of this group until spec.approvals names the target version for it.
    #[serde(default)]
    pub require_approval: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freeze_may_end_on_the_last_day_of_the_year_9999() {
        let freeze = |end| {
            let freeze =
                format!(r#"{{"name": "f", "start": "2027-01-01T00:00:00Z", "end": "{end}"}}"#);
            serde_json::from_str::<Freeze>(&freeze).map(|freeze| freeze.end.0.to_string())
        };
        assert_eq!(freeze("9999-12-31T23:59:59Z").unwrap(), "9999-12-30T22:00:00Z");
        assert_eq!(freeze("2027-01-02T01:00:00+01:00").unwrap(), "2027-01-02T00:00:00Z");
        assert!(freeze("next week").is_err());
    }
}
