//! Between agents: who is answered, and within which bounds.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use osupgrade_fetch::peers::{self, Request, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const TOKEN: &str = "a-token-of-some-length";

fn settings(token: &str) -> (peers::Settings, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, token).unwrap();
    (serde_json::from_value(serde_json::json!({"tokenFile": file.path()})).unwrap(), file)
}

async fn start<F>(
    settings: &peers::Settings,
    answer: impl Fn(Request) -> F + Send + Sync + 'static,
) -> SocketAddr
where
    F: Future<Output = Option<bytes::Bytes>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(Server::new(settings, answer).unwrap().run(listener));
    address
}

async fn get(token: &str, server: SocketAddr, request: Request) -> Result<Vec<u8>, String> {
    let (settings, _file) = settings(token);
    let answer = peers::Client::new(&settings).unwrap().get(server, request).await;
    answer.map_err(|cause| cause.to_string())
}

fn index() -> Request {
    Request::Index(LAYER.into())
}

#[tokio::test]
async fn only_a_holder_of_the_token_is_answered_however_its_file_was_saved() {
    let (settings, file) = settings(TOKEN);
    let server = start(&settings, async |_| Some("the index".into())).await;
    assert_eq!(get(&format!("\u{feff}{TOKEN}\r\n"), server, index()).await.unwrap(), b"the index");

    let other = "another-token-just-as-long";
    assert_eq!(get(other, server, index()).await.unwrap_err(), "it has another token");
    let mut socket = TcpStream::connect(server).await.unwrap();
    let request = format!("GET /v1/{}/index HTTP/1.0\r\n\r\n", "ab".repeat(32));
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.0 401") && reply.ends_with("\r\n\r\n"), "{reply}");

    std::fs::write(&file, other).unwrap();
    assert!(get(other, server, index()).await.is_ok(), "the token changes with no restart");
}

#[tokio::test]
async fn a_short_token_is_refused_and_not_shown() {
    let (settings, _file) = settings("secret");
    let error = Server::new(&settings, async |_| None).err().unwrap().to_string();
    assert!(error.contains("under 16 characters") && !error.contains("secret"), "{error}");
}

#[tokio::test]
async fn a_host_that_poses_as_a_peer_does_not_learn_the_token_and_cannot_flood_the_node() {
    let router = Router::new().fallback(async |headers: HeaderMap| {
        assert!(!authorization(&headers).contains(TOKEN));
        vec![0; (1 << 20) + 1]
    });
    let blocks = Request::Blocks { index: LAYER.into(), first: 0, count: 256 };
    let error = get(TOKEN, serve(router).await.parse().unwrap(), blocks).await.unwrap_err();
    assert_eq!(error, "it is over the limit of 1048576 bytes");
}

#[tokio::test]
async fn eight_requests_are_answered_at_a_time_and_the_others_after_them() {
    let (settings, _file) = settings(TOKEN);
    let (begun, release) =
        (Arc::new(AtomicUsize::new(0)), Arc::new(tokio::sync::Semaphore::new(0)));
    let (counter, permits) = (begun.clone(), release.clone());
    let answer = move |_| {
        counter.fetch_add(1, SeqCst);
        let permits = permits.clone();
        async move { permits.acquire().await.ok().map(|_| "index".into()) }
    };
    let server = start(&settings, answer).await;
    let client = peers::Client::new(&settings).unwrap();
    let mut requests = tokio::task::JoinSet::new();
    for client in vec![client; 12] {
        requests.spawn(async move { client.get(server, index()).await });
    }
    while begun.load(SeqCst) < 8 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(begun.load(SeqCst), 8);
    release.add_permits(1);
    assert!(requests.join_all().await.iter().all(Result::is_ok));
}
