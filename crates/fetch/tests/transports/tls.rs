//! Certificates that sign themselves, client certificates, and what a failure says.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

struct Identity {
    certificate: rcgen::Certificate,
    key: KeyPair,
}

impl Identity {
    fn new(params: &CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.self_signed(&key).unwrap(), key }
    }

    fn plain() -> Self {
        Self::new(&CertificateParams::new(["localhost".to_owned()]).unwrap())
    }

    /// Answers `ok` on a port of its own, and returns the URL.
    #[allow(deprecated, reason = "ring is the one TLS provider of the whole tree")]
    async fn serve(&self, wanted_client: Option<&Self>) -> String {
        let verifier = wanted_client.map_or(WebPkiClientVerifier::no_client_auth(), |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.certificate.der().clone()).unwrap();
            WebPkiClientVerifier::builder(roots.into()).build().unwrap()
        });
        let key = self.key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder().with_client_cert_verifier(verifier);
        let config = config.with_single_cert(vec![self.certificate.der().clone()], key).unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://localhost:{}/", listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            // Closing a refused connection could reset it before the client has read why.
            let mut refused = Vec::new();
            loop {
                match acceptor.accept(listener.accept().await.unwrap().0).into_fallible().await {
                    Ok(mut stream) => {
                        assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                        let ok = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
                        stream.write_all(ok).await.unwrap();
                    }
                    Err((_, stream)) => refused.push(stream),
                }
            }
        });
        url
    }
}

/// As `openssl req -x509` makes one: an authority, by default with a common name and no other.
fn authority(common_name: &str, other_names: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(other_names.iter().map(|n| n.to_string()))).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// A client whose settings name files with these contents.
fn client_with(files: &[(&str, String)]) -> Result<Client, String> {
    let directory = tempfile::tempdir().unwrap();
    let setting = |(key, content): &(&str, String)| {
        std::fs::write(directory.path().join(key), content).unwrap();
        format!("{key}: {}\n", directory.path().join(key).display())
    };
    let settings = serde_saphyr::from_str(&String::from_iter(files.iter().map(setting))).unwrap();
    Client::new(&settings).map_err(|error| error.to_string())
}

async fn outcome(client: &Client, url: &str) -> String {
    download(client, url).await.unwrap_or_else(|error| error.to_string())
}

#[tokio::test]
async fn a_certificate_that_is_its_own_authority_is_trusted_for_its_names_and_dates() {
    let (mut expired, mut early) = (authority("localhost", &[]), authority("localhost", &[]));
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    early.not_before = rcgen::date_time_ymd(3001, 1, 1);
    for (params, words) in [
        (authority("LocalHost", &[]), "ok"),
        (authority("Example Inc", &["localhost"]), "ok"),
        (authority("other", &[]), "is for another host name"),
        (authority("localhost", &["other"]), "is for another host name"),
        (expired, "is not valid now"),
        (early, "is not valid now"),
    ] {
        let server = Identity::new(&params);
        let client = client_with(&[("caFile", server.certificate.pem())]).unwrap();
        let said = outcome(&client, &server.serve(None).await).await;
        assert!(said == words || (words != "ok" && said.contains(words)), "{said}");
    }
}

#[tokio::test]
async fn another_certificate_of_the_same_name_is_not_trusted() {
    let [server, other] = [(); 2].map(|()| Identity::new(&authority("localhost", &[])));
    let client = client_with(&[("caFile", other.certificate.pem())]).unwrap();
    let words = "is that of an authority; to trust it, give that very certificate as the CA file";
    assert_refused(&client, &server.serve(None).await, words).await;
}

#[tokio::test]
async fn a_server_that_wants_a_client_certificate_gets_it() {
    let (server, node, stranger) = (Identity::plain(), Identity::plain(), Identity::plain());
    let url = server.serve(Some(&node)).await;
    let ca = || ("caFile", server.certificate.pem());
    let presenting = |certificate: &Identity, key: &Identity| {
        let (certificate, key) = (certificate.certificate.pem(), key.key.serialize_pem());
        client_with(&[ca(), ("clientCertFile", certificate), ("clientKeyFile", key)])
    };

    assert_refused(&client_with(&[ca()]).unwrap(), &url, "set download.clientCertFile").await;
    assert_eq!(outcome(&presenting(&node, &node).unwrap(), &url).await, "ok");
    let both = ("clientCertFile", node.key.serialize_pem() + &node.certificate.pem());
    assert_eq!(outcome(&client_with(&[ca(), both]).unwrap(), &url).await, "ok");
    assert!(presenting(&node, &stranger).unwrap_err().contains("not the key of the certificate"));
    let said = outcome(&presenting(&stranger, &stranger).unwrap(), &url).await;
    assert!(said.contains("client certificate"), "{said}");
}

#[tokio::test]
async fn a_port_that_speaks_no_tls_is_named() {
    let said = outcome(&anonymous(), &format!("https://{}/", serve(Router::new()).await)).await;
    assert!(
        said.ends_with("the server does not speak TLS; check the scheme and the port"),
        "{said}"
    );
}
