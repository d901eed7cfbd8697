use std::sync::Arc;

use axum::body::Body;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use osupgrade_fetch::{Credentials, DocumentRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const ANY: DocumentRequest = DocumentRequest { limit: 100, etag: None, credentials: None };

/// `/who` tells the credentials it got, and `/to?URL` redirects.
async fn mirror() -> String {
    let to = async |RawQuery(query): RawQuery| Redirect::temporary(&query.unwrap());
    let router = Router::new()
        .route("/who", get(async |headers: HeaderMap| authorization(&headers)))
        .route("/to", get(to))
        .route("/loop", get(async || Redirect::temporary("/loop")));
    serve(router).await
}

#[tokio::test]
async fn credentials_follow_a_redirect_on_their_own_server_only() {
    let (first, second) = (mirror().await, mirror().await);
    let (client, _file) = with_credentials(&format!("auths: {{'{first}': {{token: t}}}}"));
    let token = Credentials::Bearer("t\n".to_owned());
    for (to, kept) in [
        (format!("http://{first}/who"), true),
        (format!("http://{second}/who"), false),
        (format!("http://{second}/to?/who"), false),
    ] {
        let or_none = |header| if kept { header } else { "none" };
        let url = format!("http://{first}/to?{to}");
        assert_eq!(download(&client, &url).await.unwrap(), or_none("Bearer t"));

        let request = DocumentRequest { credentials: Some(&token), ..ANY };
        let document = anonymous().document(&url, &request).await.unwrap().unwrap();
        assert_eq!(document.body, or_none("Bearer t").as_bytes());

        let url = format!("http://me:p%40ss@{first}/to?{to}");
        assert_eq!(download(&anonymous(), &url).await.unwrap(), or_none("Basic bWU6cEBzcw=="));
    }
}

#[tokio::test]
async fn rotated_credentials_are_used_without_a_restart() {
    let host = mirror().await;
    let (client, file) = with_credentials(&format!("auths: {{'{host}': {{token: old}}}}"));
    std::fs::write(&file, format!("auths: {{'{host}': {{token: new}}}}")).unwrap();
    assert_eq!(download(&client, &format!("http://{host}/who")).await.unwrap(), "Bearer new");
}

#[tokio::test]
async fn a_redirect_in_a_loop_or_to_a_file_is_refused() {
    let host = mirror().await;
    assert_refused(&anonymous(), &format!("http://{host}/loop"), "in a loop").await;
    assert_refused(&anonymous(), &format!("http://{host}/to?file:///os.img"), "out of HTTP").await;
}

#[tokio::test]
async fn a_document_is_sent_again_only_when_its_etag_differs() {
    let catalog = async |headers: HeaderMap| match headers.get("if-none-match") {
        Some(etag) if etag == "\"2\"" => StatusCode::NOT_MODIFIED.into_response(),
        _ => ([("etag", "\"2\"")], "images: []").into_response(),
    };
    let url = format!("http://{}/", serve(Router::new().route("/", get(catalog))).await);
    let stale = DocumentRequest { etag: Some("\"1\""), ..ANY };
    let document = anonymous().document(&url, &stale).await.unwrap().unwrap();
    assert_eq!(document.body, b"images: []");
    let current = DocumentRequest { etag: document.etag.as_deref(), ..ANY };
    assert_eq!(anonymous().document(&url, &current).await.unwrap(), None);
}

#[tokio::test]
async fn an_answer_has_the_body_of_an_error_too() {
    let router = Router::new().fallback(async || (StatusCode::BAD_REQUEST, "parse error"));
    let url = format!("http://{}/", serve(router).await);
    let answer = anonymous().answer(&url, 100, None, HeaderMap::new()).await;
    assert_eq!(answer.unwrap(), (StatusCode::BAD_REQUEST, b"parse error".to_vec()));
}

#[tokio::test]
async fn credentials_and_sensitive_headers_follow_a_redirect_only_on_the_same_server() {
    let echo = Router::new().fallback(async |headers: HeaderMap| {
        format!("{:?}", ["authorization", "x-scope-orgid"].map(|name| headers.get(name)))
    });
    let other = format!("http://{}/", serve(echo.clone()).await);
    let redirect = |to: String| axum::routing::get(async move || axum::response::Redirect::to(&to));
    let first = echo.route("/here", redirect("/".into())).route("/away", redirect(other));
    let first = serve(first).await;
    let mut tenant = osupgrade_fetch::HeaderValue::from_static("edge");
    tenant.set_sensitive(true);
    let headers = HeaderMap::from_iter([("x-scope-orgid".parse().unwrap(), tenant)]);
    let token = osupgrade_fetch::Credentials::Bearer("t".into());

    for (path, seen) in [("here", r#"[Some("Bearer t"), Some("edge")]"#), ("away", "[None, None]")]
    {
        let url = format!("http://{first}/{path}");
        let (_, body) = anonymous().answer(&url, 100, Some(&token), headers.clone()).await.unwrap();
        assert_eq!(String::from_utf8(body).unwrap(), seen);
    }
}

#[tokio::test]
async fn an_endless_document_is_refused_at_the_limit() {
    let endless =
        async || Body::from_stream(tokio_util::io::ReaderStream::new(tokio::io::repeat(0)));
    let url = format!("http://{}/", serve(Router::new().route("/", get(endless))).await);
    let error = anonymous().document(&url, &ANY).await.unwrap_err();
    assert!(error.to_string().ends_with("over the limit of 100 bytes"), "{error}");
}

#[tokio::test]
async fn a_capped_download_arrives_whole_in_small_portions() {
    let url = format!("http://{}/who", mirror().await);
    let settings = Settings { max_bytes_per_second: 20.try_into().ok(), ..Settings::default() };
    let mut download = Client::new(&settings).unwrap().download(&url, LAYER.into()).unwrap();
    for expected in [Some("no"), Some("ne"), None] {
        assert_eq!(download.chunk().await.unwrap(), expected.map(Into::into));
    }
}

#[tokio::test]
async fn a_private_certificate_needs_the_ca_file_and_only_images_may_leave_https() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated, reason = "ring is the one TLS provider of the whole tree")]
    let tls = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into())
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let answer = format!(
        "HTTP/1.1 302 Found\r\nLocation: http://{}/who\r\nConnection: close\r\n\r\n",
        mirror().await
    );
    tokio::spawn(async move {
        loop {
            if let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(answer.as_bytes()).await.unwrap();
                let _ = stream.shutdown().await;
            }
        }
    });
    assert_refused(&anonymous(), &url, "TLS certificate is from an unknown authority").await;

    let ca = NamedTempFile::new().unwrap();
    let settings = Settings { ca_file: Some(ca.path().into()), ..Settings::default() };
    assert!(Client::new(&settings).unwrap_err().to_string().contains("holds no certificate"));
    std::fs::write(&ca, format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n"))).unwrap();
    let client = Client::new(&settings).unwrap();
    assert_eq!(download(&client, &url).await.unwrap(), "none");
    let error = client.document(&url, &ANY).await.unwrap_err();
    assert!(error.to_string().ends_with("from HTTPS to plain HTTP"), "{error}");
}

/// Answers each request with the next of these texts, and closes the connection.
async fn scripted(answers: &'static [&'static str]) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for answer in answers {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    url
}

#[tokio::test]
async fn a_document_that_was_cut_short_is_an_error() {
    const WHOLE: &str = "HTTP/1.0 200 OK\r\nETag: \"1\"\r\n\r\nimages: []\nblocked: [v2]\n";
    for answers in [
        &["HTTP/1.1 200 OK\r\nContent-Length: 25\r\n\r\nimages: []\n"][..],
        &["HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nb\r\nimages: []\n\r\n"],
        &["HTTP/1.1 206 Partial Content\r\nContent-Length: 11\r\n\r\nimages: []\n"],
        &["HTTP/1.0 200 OK\r\nETag: \"1\"\r\n\r\nimages: []\n", WHOLE],
    ] {
        let error = anonymous().document(&scripted(answers).await, &ANY).await.unwrap_err();
        assert!(error.is_transient(), "{error}");
    }
    let document = anonymous().document(&scripted(&[WHOLE, WHOLE]).await, &ANY).await.unwrap();
    assert!(document.unwrap().body.ends_with(b"[v2]\n"));
}
