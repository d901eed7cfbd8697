use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A number of nodes, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum Amount {
    /// `3`
    Count(u32),
    /// `10%`
    Percent(u8),
}

impl Amount {
    /// How many of `total` this is, rounded down.
    pub fn floor_of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * usize::from(percent) / 100,
        }
    }

    /// How many of `total` this is, rounded up.
    pub fn ceil_of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * usize::from(percent)).div_ceil(100),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl std::str::FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|p| *p <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        amount.ok_or_else(|| format!("{text:?} is neither a number nor a percentage such as 10%"))
    }
}

impl TryFrom<IntOrString> for Amount {
    type Error = String;

    fn try_from(value: IntOrString) -> Result<Self, String> {
        match value {
            IntOrString::Int(count) => count.to_string().parse(),
            IntOrString::String(text) => text.parse(),
        }
    }
}

impl From<Amount> for IntOrString {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => Self::Int(count.try_into().unwrap_or(i32::MAX)),
            Amount::Percent(_) => Self::String(amount.to_string()),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": 1_000_000,
            "pattern": "^(100|[1-9]?[0-9])%$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_as_asked() {
        assert_eq!(Amount::Percent(10).floor_of(19), 1);
        assert_eq!(Amount::Percent(10).ceil_of(11), 2);
        assert_eq!(Amount::Percent(10).ceil_of(0), 0);
        assert_eq!(Amount::Count(3).ceil_of(1), 3);
    }

    #[test]
    fn only_numbers_and_percentages_are_read() {
        let read = |json| serde_json::from_str::<Amount>(json).ok();
        assert_eq!(read("2"), Some(Amount::Count(2)));
        assert_eq!(read("\"25%\""), Some(Amount::Percent(25)));
        for bad in ["-1", "\"101%\"", "\"ten\"", "\"%\""] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
