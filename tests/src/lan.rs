//! A site's network: each machine in a network namespace of its own, on one bridge. It needs root.
//!
//! Nothing is routed out. The API server and the origin are relayed to each machine's loopback, and
//! the relay to the origin is the site's uplink, which counts its bytes.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::process::{Task, blocking};
use crate::tools::{Debian, run};
use crate::{Bed, Machine, MachineBuilder};

const LABEL: &str = "example.com/site";

pub struct Lan<'a> {
    bed: &'a Bed,
    origin: SocketAddr,
    switch: Namespace,
    machines: Vec<(Arc<Namespace>, [Task; 3])>,
    uplink: Arc<AtomicU64>,
    tools: Debian,
}

/// A network namespace, which lasts as long as this file is open or a process is in it.
struct Namespace(File);

impl<'a> Lan<'a> {
    /// An OSUpgrade's `rollout` in which the machines share a download, and then wait for the
    /// approval of the group `all`.
    pub fn rollout() -> Value {
        let selector = json!({"matchLabels": {LABEL: "here"}});
        let group = json!({"name": "all", "nodeSelector": selector, "requireApproval": true});
        json!({"siteKey": LABEL, "groups": [group]})
    }

    /// `origin` is a server on our own loopback.
    pub async fn new(bed: &'a Bed, origin: SocketAddr) -> Self {
        let tools = blocking(|| Debian::unpack_with_dependencies(&["iproute2"])).await;
        let (tools, switch) = (tools.expect("ip installs"), Namespace::new().expect("a namespace"));
        let lan = Self { bed, origin, switch, machines: Vec::new(), uplink: Arc::default(), tools };
        lan.ip(&lan.switch, "link add switch up type bridge");
        std::fs::write(lan.token_file(), "the-token-of-this-site\n").expect("a scratch file");
        lan
    }

    /// Starts the machine at the next address, from 10.0.0.1 up. Its agent serves its peers, at this
    /// rate if one is given.
    pub async fn start(&mut self, builder: MachineBuilder<'_>, rate: Option<u64>) -> Machine {
        let (own, number) =
            (Arc::new(Namespace::new().expect("a namespace")), self.machines.len() + 1);
        let (address, path) = (format!("10.0.0.{number}"), own.path());
        let cable = format!("link add port{number} up master switch type veth peer eth0 netns");
        self.ip(&self.switch, &format!("{cable} {}", path.display()));
        for line in
            ["link set lo up", "link set eth0 up", &format!("address add {address}/24 dev eth0")]
        {
            self.ip(&own, line);
        }

        let machine = builder.label(LABEL, "here").network(path).assemble().await;
        let peers = json!({"tokenFile": self.token_file(), "maxBytesPerSecond": rate});
        machine.edit_config(json!({"download": {"peers": peers}}));
        let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}});
        let patch = format!("--patch={status}");
        self.bed
            .kubectl(&["patch", "node", machine.name(), "--subresource=status", &patch])
            .await
            .success();

        let ours = Arc::new(Namespace::current().expect("our own namespace"));
        let api_server = (Ipv4Addr::LOCALHOST, self.bed.cluster().port()).into();
        let relays = [
            relay(&own, &ours, api_server, Arc::default()),
            relay(&own, &ours, self.origin, self.uplink.clone()),
            relay(&ours, &own, machine.agent().address(), Arc::default()),
        ];
        self.machines.push((own, relays));
        machine.power_on();
        machine.wait_until_node_ready().await;
        machine
    }

    /// The bytes between the machines and the origin, both ways, since the last call.
    pub fn take_uplink_bytes(&self) -> u64 {
        self.uplink.swap(0, Ordering::Relaxed)
    }

    /// A socket in the namespace of the machine at 10.0.0.`number`, for a test that plays its agent.
    pub fn listen_as(&self, number: usize, port: u16) -> tokio::net::TcpListener {
        self.machines[number - 1].0.listen((Ipv4Addr::UNSPECIFIED, port).into())
    }

    fn token_file(&self) -> PathBuf {
        self.bed.directory().join("peer-token")
    }

    fn ip(&self, namespace: &Namespace, arguments: &str) {
        let mut ip = self.tools.command("bin/ip");
        namespace.enter(|| run(ip.args(arguments.split(' ')))).expect("the network is set up");
    }
}

impl Namespace {
    fn new() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "a network namespace needs root");
        on_own_thread(|| {
            // SAFETY: only unsharing the table of descriptors is unsafe.
            #[allow(unsafe_code)]
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
            Self::current()
        })
    }

    fn current() -> Result<Self> {
        Ok(Self(File::open("/proc/thread-self/ns/net")?))
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// A socket or a process that `work` makes belongs to this namespace.
    fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })
    }

    fn listen(&self, address: SocketAddr) -> tokio::net::TcpListener {
        let listener = self.enter(|| Ok(TcpListener::bind(address)?)).expect("the port is free");
        listener.set_nonblocking(true).expect("it is a socket");
        tokio::net::TcpListener::from_std(listener).expect("a runtime is running")
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join().map_err(|_| anyhow!("it panicked"))?)
}

/// Passes connections to `address` in one namespace on to the same address in another.
fn relay(
    from: &Namespace,
    to: &Arc<Namespace>,
    address: SocketAddr,
    bytes: Arc<AtomicU64>,
) -> Task {
    let (listener, to) = (from.listen(address), to.clone());
    Task::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((near, _)) = listener.accept().await {
            let (socket, bytes) = (to.enter(|| Ok(TcpSocket::new_v4()?)), bytes.clone());
            connections
                .spawn(async move { join(near, socket?.connect(address).await?, &bytes).await });
            while connections.try_join_next().is_some() {}
        }
    })
}

async fn join(mut near: TcpStream, mut far: TcpStream, bytes: &AtomicU64) -> Result<()> {
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
    tokio::try_join!(copy(near_in, far_out, bytes), copy(far_in, near_out, bytes)).map(drop)
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    bytes: &AtomicU64,
) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer).await? {
        bytes.fetch_add(length as u64, Ordering::Relaxed);
        to.write_all(&buffer[..length]).await?;
    }
    Ok(to.shutdown().await?)
}
