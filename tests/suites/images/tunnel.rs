//! An HTTPS proxy in front of one server, which breaks off every long transfer.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use osupgrade_testbed::process::Task;
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// How many bytes one connection brings from the server.
pub(crate) const ALLOWANCE: u64 = 400_000;

pub(crate) struct Tunnel {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    _task: Task,
}

impl Tunnel {
    pub(crate) async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<_>>::default();
        let log = Arc::clone(&requests);
        let _task = Task::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, Arc::clone(&log)));
            }
        });
        Self { url, requests, _task }
    }

    /// The first line of each request.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

async fn relay(client: TcpStream, to: SocketAddr, log: Arc<Mutex<Vec<String>>>) -> io::Result<()> {
    let (from_client, mut to_client) = client.into_split();
    let mut from_client = BufReader::new(from_client);
    let mut head = String::new();
    while from_client.read_line(&mut head).await? > "\r\n".len() {}
    log.lock().unwrap().extend(head.lines().next().map(String::from));

    let (from_server, mut to_server) = TcpStream::connect(to).await?.into_split();
    let mut from_server = from_server.take(ALLOWANCE);
    to_client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::select! {
        up = io::copy(&mut from_client, &mut to_server) => up.map(drop),
        down = io::copy(&mut from_server, &mut to_client) => down.map(drop),
    }
}
