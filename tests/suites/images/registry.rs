//! A real registry with TLS and a password, filled by real oras.

use std::fs;
use std::path::{Path, PathBuf};

use osupgrade_testbed::process::{Port, Process, blocking, scratch};
use osupgrade_testbed::tools::{Debian, Tool};
use tempfile::TempDir;

use super::*;

const ORAS: Tool = Tool::new(&[(
    "oras-1.2.3-ha770c72_0.conda",
    "29a6081af527826232fa3c2cb7379279060c1ffd4088caba855cbc4961325ce1",
)]);
/// The user `me`, with the password `secret`.
const HTPASSWD: &str = "me:$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW";

/// No proxy is used for loopback. This name resolves nowhere, and only the tunnel knows it.
const PROXIED_NAME: &str = "registry.test";

pub(crate) struct Registry {
    _process: Process,
    pub port: Port,
    directory: TempDir,
}

impl Registry {
    pub(crate) async fn start() -> Self {
        let (directory, port) = (scratch(), Port::reserve());
        let at = |name| directory.path().join(name);
        let identity =
            rcgen::generate_simple_self_signed(["localhost", PROXIED_NAME].map(String::from))
                .unwrap();
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": at("storage")}},
            "auth": {"htpasswd": {"realm": "test", "path": at("htpasswd")}},
            "http": {"addr": port.address(), "tls": {"certificate": at("ca.pem"), "key": at("key")}},
        });
        fs::write(at("ca.pem"), identity.cert.pem()).unwrap();
        fs::write(at("key"), identity.signing_key.serialize_pem()).unwrap();
        fs::write(at("htpasswd"), HTPASSWD).unwrap();
        fs::write(at("config"), config.to_string()).unwrap();

        let debian = blocking(|| Debian::unpack(&["docker-registry"])).await.unwrap();
        let mut command = debian.command("usr/bin/docker-registry");
        command.arg("serve").arg(at("config"));
        let mut process = Process::spawn(command, &at("log")).unwrap();
        wait_until("the registry to listen", async || {
            process.ensure_running().unwrap();
            tokio::net::TcpStream::connect(port.address()).await.is_ok()
        })
        .await;

        let registry = Self { _process: process, port, directory };
        registry.oras(&["login", "-u", "me", "-p", "secret", &registry.host()]).await;
        registry
    }

    pub(crate) fn host(&self) -> String {
        format!("localhost:{}", self.port.number())
    }

    pub(crate) fn host_behind_proxy(&self) -> String {
        format!("{PROXIED_NAME}:{}", self.port.number())
    }

    pub(crate) fn ca_file(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    /// As `oras login` wrote it.
    pub(crate) fn credentials_file(&self) -> PathBuf {
        self.directory.path().join("credentials.json")
    }

    /// Pushes the image, after another file, to `os/node`. Returns the artifact's digest.
    pub(crate) async fn push(&self, image: &Published) -> String {
        fs::write(self.directory.path().join("NOTES"), "What is new").unwrap();
        fs::write(self.directory.path().join("os.img.zst"), &image.bytes).unwrap();
        let reference = format!("{}/os/node:{}", self.host(), image.version);
        self.oras(&["push", &reference, "NOTES", "os.img.zst"]).await;
        self.oras(&["resolve", &reference]).await.trim().to_owned()
    }

    /// Pushes all the files of a directory as one artifact.
    pub(crate) async fn push_all(&self, directory: &Path, reference: &str) {
        let mut args = vec!["push".to_owned(), reference.to_owned()];
        for name in fs::read_dir(directory).unwrap().map(|file| file.unwrap().file_name()) {
            fs::copy(directory.join(&name), self.directory.path().join(&name)).unwrap();
            args.push(name.into_string().unwrap());
        }
        self.oras(&Vec::from_iter(args.iter().map(String::as_str))).await;
    }

    async fn oras(&self, args: &[&str]) -> String {
        let mut oras = blocking(|| ORAS.command("oras")).await.unwrap();
        oras.current_dir(&self.directory).args(args).arg("--ca-file").arg(self.ca_file());
        oras.arg("--plain-http=false").arg("--registry-config").arg(self.credentials_file());
        Output::of(oras, "").await.success()
    }
}
