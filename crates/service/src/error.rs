use std::{io, net::SocketAddr};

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
