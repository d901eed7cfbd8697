//! Keeps the server for peers in step with the configuration. No upgrade of this node depends on it,
//! so a failure is only logged.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use osupgrade_image::peers::{Server, Settings};
use tokio::task::JoinSet;

use super::offer::Offer;
use crate::{decide::Snapshot, host::System};

pub(super) struct PeerServer {
    offer: Offer,
    task: JoinSet<()>,
    /// What it runs with, and the address that it is bound to.
    running: Option<(Settings, SocketAddr)>,
    /// Why it could not start, so that this is logged once.
    fault: Option<String>,
}

impl PeerServer {
    pub(super) fn new(offer: Offer) -> Self {
        Self { offer, task: JoinSet::new(), running: None, fault: None }
    }

    pub(super) async fn update(&mut self, system: Option<&Arc<System>>, seen: &Snapshot) {
        self.offer.update(system, seen);
        let wanted = system.and_then(|system| system.config.download.peers.as_ref());
        if wanted == self.running.as_ref().map(|(settings, _)| settings) {
            return;
        }
        self.task.shutdown().await;
        self.running = None;
        let Some(settings) = wanted else { return };
        let fault = self.start(settings).await.err();
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.fault) {
            tracing::warn!("cannot serve peers: download.{fault}");
        }
        self.fault = fault;
    }

    /// Whether it listens on every interface, so that only the Node can say where to find it.
    pub(super) fn needs_node_address(&self) -> bool {
        self.running.as_ref().is_some_and(|(_, bound)| bound.ip().is_unspecified())
    }

    /// Where peers reach it.
    pub(super) fn address(&self, node: Option<IpAddr>) -> Option<SocketAddr> {
        let (_, bound) = self.running.as_ref()?;
        let ip = if self.needs_node_address() { node? } else { bound.ip() };
        Some((ip, bound.port()).into())
    }

    async fn start(&mut self, settings: &Settings) -> Result<(), String> {
        let offer = self.offer.clone();
        let server = Server::new(settings, move |request| offer.clone().answer(request));
        let server = server.map_err(|error| error.to_string())?;
        let refused = |error| format!("peers.listen {}: {error}", settings.listen);
        let listener = osupgrade_service::listen(settings.listen).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        self.task.spawn(server.run(listener));
        self.running = Some((settings.clone(), address));
        tracing::info!(%address, "serving peers");
        Ok(())
    }
}
