//! OS versions: text that is ordered where people would agree on an order.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::rank::Rank;

const MAX_LENGTH: usize = 128;

/// The version of an OS image, which keeps the spelling of its author. A leading `v` makes no difference.
///
/// Semantic, dotted-number and date versions are ordered. Others are only equal or not, so
/// `partial_cmp` gives `None` and both `<` and `>` are false.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(Arc<Parsed>);

/// The planner copies and compares versions for every node on every pass, so each is parsed once.
struct Parsed {
    text: String,
    rank: Option<Rank>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a version is one line of 1 to {MAX_LENGTH} characters, such as v1.35.3")]
pub struct InvalidVersion;

impl Version {
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// A total order for sorting. It agrees with `partial_cmp` wherever that has an answer.
    pub fn total_cmp(&self, other: &Self) -> Ordering {
        (&self.0.rank, self.bare()).cmp(&(&other.0.rank, other.bare()))
    }

    /// Whether this has only what versions are usually made of. Curly quotes, a space from a
    /// missing comma and a wildcard are signs of a slip.
    pub(crate) fn is_plain(&self) -> bool {
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        let text = self.as_str();
        text.starts_with(is_alphanumeric)
            && text.ends_with(is_alphanumeric)
            && !text.ends_with(".x")
            && text.chars().all(|c| is_alphanumeric(c) || "._-+~^:/@".contains(c))
    }

    pub(crate) fn is_prerelease(&self) -> bool {
        self.0.rank.as_ref().is_some_and(Rank::is_prerelease)
    }

    /// The spelling that equal versions share.
    pub(crate) fn bare(&self) -> &str {
        without_v(self.as_str())
    }
}

fn without_v(text: &str) -> &str {
    let rest = text.strip_prefix(['v', 'V']);
    rest.filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit())).unwrap_or(text)
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self == other {
            return Some(Ordering::Equal);
        }
        self.0.rank.as_ref()?.compare(other.0.rank.as_ref()?)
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
        Ok(Self(Arc::new(Parsed { text: text.to_owned(), rank: Rank::of(without_v(text)) })))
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
        version.as_str().to_owned()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Version").field(&self.as_str()).finish()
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
            assert_ascends(series);
        }
    }

    #[track_caller]
    fn assert_ascends(series: &str) {
        let series: Vec<_> = series.split(' ').map(v).collect();
        for (i, a) in series.iter().enumerate() {
            for (j, b) in series.iter().enumerate() {
                assert_eq!(a.partial_cmp(b), Some(i.cmp(&j)), "{a} and {b}");
                assert_eq!(a.total_cmp(b), i.cmp(&j), "{a} and {b}");
            }
        }
    }

    #[test]
    fn git_describe_is_later_than_its_tag() {
        assert_ascends(
            "v2.8.1-rc1 v2.8.1-rc1-3-gffffff0 v2.8.1 v2.8.1-9-gf3a9c1e v2.8.1-14-g3c07a9d \
             v2.8.1-15-g1234567-dirty v2.8.2",
        );
        assert_ascends("v1.35.3+k3s1 v1.35.3+k3s1-2-g3c07a9d v1.35.3+k3s2");
    }

    #[test]
    fn a_date_is_read_as_a_date_whatever_follows_it() {
        assert_ascends("2026-03-15 2026-12-01-rc1 2026-12-01 2026-12-01-hotfix 2026-12-01-hotfix2");
        assert_ascends("2026-03-15_b 2026-04-01T09:00:00Z 2026-04-01T10:30:00Z 2026-05-01.fix");
        assert_ascends(
            "20260315-f3a9c1e 20261201 20261201-2 2026-12-02 20261203T1030 2026.12.04_1",
        );
        assert_ascends("202612010900 20261201103000 2026-12-02 2027-01-beta 2027-02");
    }

    #[test]
    fn commit_ids_have_no_order() {
        for (a, b) in [
            ("1.4.0-f3a9c1e", "1.4.0-09be2d4"),
            ("1.4.0-f3a9c1e", "1.4.0-1234567"),
            ("1.4.0-f3a9c1e", "1.4.0"),
            ("1.4.0-dev.g1a2b3c4", "1.4.0-dev.g2a3b4c5"),
            ("1.4.0+1a2b3c4", "1.4.0+2a3b4c5"),
            ("2026-12-01-1a2b3c4", "2026-12-01-2a3b4c5"),
            ("v2.8.1-14-g3c07a9d", "v2.8.1-14-g4c07a9d"),
            ("v2.8.1-dirty", "v2.8.1"),
        ] {
            assert_eq!(v(a).partial_cmp(&v(b)), None, "{a} and {b}");
        }
        assert_ascends("1.3.0-f3a9c1e 1.4.0-7.f3a9c1e 1.4.0-8.09be2d4 1.4.0 1.4.0+09be2d4");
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
