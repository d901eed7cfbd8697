//! What the controller and the agent share: logs, metrics, probes and client set-up.
//!
//! Internal to osupgrade: its interface may change in any release.

mod backoff;
mod client;
mod logs;
mod server;
mod shutdown;
mod watch;

use std::{io, net::SocketAddr};

pub use backoff::Backoff;
pub use client::{CallError, connect, deadline, deadline_of, require_crd};
pub use logs::{LogFormat, init};
pub use server::{Readiness, serve};
pub use shutdown::shutdown_token;
pub use watch::watch;

/// The flags that both daemons take.
#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080", value_parser = server::address)]
    pub listen: SocketAddr,

    /// The namespace that osupgrade is installed in [default: that of the service account or
    /// kubeconfig]
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// How log lines are written; RUST_LOG says which
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
}

/// Why a daemon cannot start. Each message holds its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },

    #[error("cannot handle signals: {0}")]
    Signals(io::Error),

    #[error("cannot find a cluster; run in a pod, or set KUBECONFIG: {0}")]
    NoCluster(String),

    #[error(
        "the cluster has no CustomResourceDefinition {0}; install the Helm chart, or run \
         `kubectl apply --server-side -f crds/` in osupgrade's source"
    )]
    MissingCrd(String),
}
