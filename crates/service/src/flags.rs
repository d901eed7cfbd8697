use std::net::SocketAddr;

use crate::{LogFormat, server};

/// The flags that both daemons take.
#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = ":8080", value_parser = server::address)]
    pub listen: SocketAddr,

    /// The namespace that osupgrade is installed in [default: that of the service account or
    /// kubeconfig]
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// How log lines are written; RUST_LOG says which
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
}
