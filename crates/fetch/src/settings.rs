//! The `download` block of the agent's configuration.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::{Mirror, peers};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(deserialize_with = "rate")]
    pub max_bytes_per_second: Option<NonZeroU64>,
    /// PEM certificates to trust besides the public ones.
    pub ca_file: Option<PathBuf>,
    /// A PEM certificate, and any intermediates, for servers that ask for one.
    pub client_cert_file: Option<PathBuf>,
    /// Its private key, unless that is in the same file.
    pub client_key_file: Option<PathBuf>,
    /// In the format of Docker's `config.json`. Read for each request, so that it can rotate.
    pub credentials_file: Option<PathBuf>,
    /// The directories of the host that `file://` may read.
    pub local_directories: Vec<PathBuf>,
    /// Where to look for each file, in this order, before its own URL is tried.
    pub mirrors: Vec<Mirror>,
    /// If set, the agent serves images to other agents, and can get them from those.
    pub peers: Option<peers::Settings>,
    /// How long a server may be silent before the connection is given up.
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_bytes_per_second: None,
            ca_file: None,
            client_cert_file: None,
            client_key_file: None,
            credentials_file: None,
            local_directories: Vec::new(),
            mirrors: Vec::new(),
            peers: None,
            idle_timeout: Duration::from_secs(30),
        }
    }
}

/// A number or a Kubernetes quantity. Helm writes large numbers as floats: `1e+07`.
pub(crate) fn rate<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<NonZeroU64>, D::Error> {
    let bytes = match Deserialize::deserialize(deserializer)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => quantity(&text),
        other => other.as_f64(),
    };
    match bytes {
        Some(0.0) => Ok(None),
        Some(bytes @ 1.0..) => Ok(NonZeroU64::new(bytes as u64)),
        _ => Err(D::Error::custom("expected bytes per second, such as 500000, 500k or 10Mi")),
    }
}

fn quantity(text: &str) -> Option<f64> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].trim_end_matches('B') {
        "" => 1,
        "k" | "K" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        _ => return None,
    };
    Some(number.trim().parse::<f64>().ok()? * f64::from(unit))
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match String::deserialize(deserializer)?.parse::<jiff::SignedDuration>() {
        Ok(duration) if duration.is_positive() => Ok(duration.unsigned_abs()),
        _ => Err(D::Error::custom("expected a duration, such as 30s or 2m")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate_of(text: &str) -> Result<Option<u64>, serde_saphyr::Error> {
        let settings: Settings = serde_saphyr::from_str(&format!("maxBytesPerSecond: {text}"))?;
        Ok(settings.max_bytes_per_second.map(NonZeroU64::get))
    }

    #[test]
    fn a_rate_is_a_number_or_a_quantity() {
        for text in ["10000000", "'10000000'", "1e+07", "10M", "10 MB"] {
            assert_eq!(rate_of(text).unwrap(), Some(10_000_000), "{text}");
        }
        assert_eq!(rate_of("1.5Ki").unwrap(), Some(1536));
        assert_eq!(rate_of("null").unwrap(), None);
        assert_eq!(rate_of("0").unwrap(), None);
    }

    #[test]
    fn a_rate_in_bits_or_below_zero_is_refused() {
        for text in ["10Mbit", "10Mb", "-1", "fast"] {
            assert!(rate_of(text).is_err(), "{text}");
        }
    }
}
