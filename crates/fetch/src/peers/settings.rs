//! `download.peers` in the agent's configuration.

use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(default = "default_address", deserialize_with = "address")]
    pub listen: SocketAddr,
    /// It is read for each request, so that the token can change.
    pub token_file: PathBuf,
    /// What all peers together may take.
    #[serde(default = "default_rate", deserialize_with = "crate::settings::rate")]
    pub max_bytes_per_second: Option<NonZeroU64>,
}

fn default_address() -> SocketAddr {
    (Ipv6Addr::UNSPECIFIED, 9848).into()
}

/// Less than half of a gigabit link, which the node's pods need too.
fn default_rate() -> Option<NonZeroU64> {
    NonZeroU64::new(50_000_000)
}

/// With no host, it means every interface.
fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let host = if text.trim().starts_with(':') { "[::]" } else { "" };
    let parsed = format!("{host}{}", text.trim()).parse();
    parsed
        .map_err(|_| D::Error::custom("expected listen as :9848, 10.0.0.7:9848 or [fd00::7]:9848"))
}
