use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

fn with_mirrors(mirrors: &[&str]) -> Client {
    let mirrors = mirrors.iter().map(|text| text.to_string().try_into().unwrap()).collect();
    Client::new(&Settings { mirrors, ..Settings::default() }).unwrap()
}

async fn answering(status: u16, body: &'static str) -> String {
    let status = StatusCode::from_u16(status).unwrap();
    format!("http://{}", serve(Router::new().fallback(async move || (status, body))).await)
}

#[tokio::test]
async fn the_first_mirror_that_has_the_file_serves_and_otherwise_the_origin() {
    let origin = answering(200, "origin").await + "/os.img";
    let (lacking, down) = (answering(404, "").await, answering(503, "").await);
    let (portal, good) = (answering(200, "<html>").await, answering(200, "mirror").await);

    let mut mirrors = vec!["file:///no/such/stick", &lacking, &down, &portal];
    assert_eq!(download(&with_mirrors(&mirrors), &origin).await.unwrap(), "origin");
    mirrors.push(&good);
    assert_eq!(download(&with_mirrors(&mirrors), &origin).await.unwrap(), "mirror");
}

#[tokio::test]
async fn a_mirror_gets_neither_the_origins_credentials_nor_its_query() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let mirror = Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        log.lock().unwrap().push(format!("{uri} {}", authorization(&headers)));
        StatusCode::NOT_FOUND
    });
    let client = with_mirrors(&[&format!("http://{}/depot", serve(mirror).await)]);
    let origin = serve(Router::new().fallback(async |headers: HeaderMap| authorization(&headers)));

    let url = format!("http://me:pw@{}/private/os.img?sig=1", origin.await);
    assert_eq!(download(&client, &url).await.unwrap(), "Basic bWU6cHc=");
    assert_eq!(*seen.lock().unwrap(), ["/depot/os.img none"]);
}

#[tokio::test]
async fn a_stick_needs_no_other_setting_and_is_found_by_the_next_attempt_once_it_is_in() {
    let root = tempfile::tempdir().unwrap();
    let client = with_mirrors(&["file:///media/usb"]).with_host_root(root.path());
    let origin = answering(503, "").await;
    let mut waiting = client.download(&format!("{origin}/os.img"), LAYER.into()).unwrap();
    let error = waiting.chunk().await.unwrap_err();
    let cause = "503 Service Unavailable (mirror file:///media/usb/os.img: No such file";
    assert!(error.is_transient() && error.to_string().contains(cause), "{error}");

    let stick = root.path().join("media/usb");
    std::fs::create_dir_all(&stick).unwrap();
    std::fs::write(stick.join("os.img"), "image").unwrap();
    std::fs::write(stick.join("ab".repeat(32)), "layer").unwrap();

    assert_eq!(waiting.chunk().await.unwrap().unwrap(), "image");
    let artifact = origin.replace("http", "oci") + "/os:v2";
    assert_eq!(download(&client, &artifact).await.unwrap(), "layer");
}

#[tokio::test]
async fn a_mirror_is_resumed_while_it_gets_further_and_the_origin_gives_the_rest() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = with_mirrors(&[&format!("http://{}", listener.local_addr().unwrap())]);
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    tokio::spawn(async move {
        for part in ["AB", "ABCD", "ABCD"] {
            let (mut stream, _) = listener.accept().await.unwrap();
            count.fetch_add(1, Ordering::Relaxed);
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            let cut_short = format!("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n{part}");
            stream.write_all(cut_short.as_bytes()).await.unwrap();
        }
    });

    let origin = answering(200, "abcdef").await + "/os.img";
    assert_eq!(download(&client, &origin).await.unwrap(), "ABCDef");
    assert_eq!(requests.load(Ordering::Relaxed), 3);
}

#[tokio::test]
async fn a_mirror_with_wrong_bytes_is_left_out_and_the_origin_is_never_blamed() {
    let client = with_mirrors(&[&answering(200, "first").await, &answering(200, "second").await]);
    let origin = answering(200, "origin").await + "/os.img";
    for expected in ["first", "second", "origin"] {
        assert_eq!(download(&client, &origin).await.unwrap(), expected);
        assert_eq!(client.blame_mirror().is_some(), expected != "origin");
    }
}
