//! OS versions: text that is ordered where people would agree on an order.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 128;

/// The version of an OS image, which keeps the spelling of its author. A leading `v` makes no difference.
///
/// Semantic, dotted-number and date versions are ordered. Others are only equal or not, so
/// `partial_cmp` gives `None` and both `<` and `>` are false.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a version is one line of 1 to {MAX_LENGTH} characters, such as v1.35.3")]
pub struct InvalidVersion;

impl Version {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A total order for sorting. It agrees with `partial_cmp` wherever that has an answer.
    pub fn total_cmp(&self, other: &Self) -> Ordering {
        (self.rank(), self.bare()).cmp(&(other.rank(), other.bare()))
    }

    /// Whether this has only what versions are usually made of. Curly quotes, a space from a
    /// missing comma and a wildcard are signs of a slip.
    pub(crate) fn is_plain(&self) -> bool {
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        self.0.starts_with(is_alphanumeric)
            && self.0.ends_with(is_alphanumeric)
            && !self.0.ends_with(".x")
            && self.0.chars().all(|c| is_alphanumeric(c) || "._-+~^:/@".contains(c))
    }

    pub(crate) fn is_prerelease(&self) -> bool {
        self.rank().is_some_and(|rank| rank.stage != Stage::Release)
    }

    fn bare(&self) -> &str {
        match self.0.strip_prefix(['v', 'V']) {
            Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => rest,
            _ => &self.0,
        }
    }

    fn rank(&self) -> Option<Rank<'_>> {
        let (rest, build) = self.bare().split_once('+').unwrap_or((self.bare(), ""));
        let (core, stage) = match (dashed_date(rest), rest.split_once(['-', '~'])) {
            (true, _) | (false, None) => (rest, Stage::Release),
            (false, Some((core, pre))) => (core, Stage::Pre(pre.split('.').map(runs).collect())),
        };
        let mut core: Vec<u64> =
            core.split(['.', '-']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
        while core.last() == Some(&0) {
            core.pop();
        }
        Some(Rank { core, stage, build: runs(build) })
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    core: Vec<u64>,
    stage: Stage<'a>,
    build: Vec<Run<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage<'a> {
    Pre(Vec<Vec<Run<'a>>>),
    Release,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Run<'a> {
    Number(u64),
    Text(&'a [u8]),
}

/// Splits digits from the rest, so that `rc10` comes after `rc9`.
fn runs(text: &str) -> Vec<Run<'_>> {
    let number = |run| str::from_utf8(run).ok()?.parse().ok();
    text.as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .map(|run| number(run).map_or(Run::Text(run), Run::Number))
        .collect()
}

/// `2026-12-01` and `2026-12-01.2`, whose dashes do not start a pre-release.
fn dashed_date(text: &str) -> bool {
    text.find(['-', '.']) == Some(4)
        && text.as_bytes()[4] == b'-'
        && text.bytes().all(|b| b.is_ascii_digit() || b == b'-' || b == b'.')
}

/// `k3s1` and `k3s2` count the builds of one release; two commit ids say nothing of order.
fn same_series(a: &[Run], b: &[Run]) -> bool {
    a.iter().zip(b).all(|pair| matches!(pair, (Run::Number(_), Run::Number(_))) || pair.0 == pair.1)
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self == other {
            return Some(Ordering::Equal);
        }
        let (a, b) = (self.rank()?, other.rank()?);
        if a.core == b.core && a.stage == b.stage && !same_series(&a.build, &b.build) {
            return None;
        }
        // `1.2` and `1.2.0` rank the same, yet name different releases.
        Some(a.cmp(&b)).filter(|order| order.is_ne())
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.bare() == other.bare()
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bare().hash(state);
    }
}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        let text = text.trim();
        if text.is_empty() || text.len() > MAX_LENGTH || text.contains(char::is_control) {
            return Err(InvalidVersion);
        }
        Ok(Self(text.to_owned()))
    }
}

impl TryFrom<String> for Version {
    type Error = InvalidVersion;

    fn try_from(text: String) -> Result<Self, InvalidVersion> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn versions_are_ordered_as_people_expect() {
        for series in [
            "1.1 1.2 1.9 1.10 1.10.1 v2",
            "1.0.0-1 1.0.0-alpha 1.0.0-alpha.1 1.0.0-beta.2 1.0.0-beta.11 1.0.0-rc9 1.0.0-rc10 1.0.0",
            "22.04 22.10 24.04~rc1 24.04 24.04.1",
            "20261130 20261201 20261201.1 20261201.10",
            "2026-09-30 2026-12-01 2026-12-01.1 2027-01-01",
            "v1.35.3 v1.35.3+k3s2 v1.35.3+k3s10 v1.35.4+k3s1",
        ] {
            let series: Vec<_> = series.split(' ').map(v).collect();
            for (i, a) in series.iter().enumerate() {
                for (j, b) in series.iter().enumerate() {
                    assert_eq!(a.partial_cmp(b), Some(i.cmp(&j)), "{a} and {b}");
                    assert_eq!(a.total_cmp(b), i.cmp(&j), "{a} and {b}");
                }
            }
        }
    }

    #[test]
    fn other_versions_have_no_order() {
        for (a, b) in [
            ("bookworm", "trixie"),
            ("1.0", "3fa9c1e"),
            ("1.2", "1.2.0"),
            ("1.0+abc12", "1.0+def34"),
            ("vanilla", "anilla"),
        ] {
            assert_eq!(v(a).partial_cmp(&v(b)), None, "{a} and {b}");
        }
    }

    #[test]
    fn a_leading_v_is_kept_but_makes_no_difference() {
        assert_eq!(v("v1.2").to_string(), "v1.2");
        assert!(std::collections::HashSet::from([v("v1.2")]).contains(&v("1.2")));
    }

    #[test]
    fn an_empty_or_multi_line_version_is_refused() {
        for text in ["", " ", "1\n2", &"1".repeat(129)] {
            assert_eq!(text.parse::<Version>(), Err(InvalidVersion));
        }
    }
}
