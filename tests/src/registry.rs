//! A real registry with TLS and a password, filled by real oras.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use crate::process::{Port, Process, blocking, scratch};
use crate::tools::{Debian, ORAS};
use crate::{Output, Published, wait_until};

/// [`Registry::USER`] and the hash of [`Registry::PASSWORD`].
const HTPASSWD: &str = "me:$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW";

/// No proxy is used for loopback. This name resolves nowhere, and only the tunnel knows it.
const PROXIED_NAME: &str = "registry.test";

pub struct Registry {
    _process: Process,
    pub port: Port,
    directory: TempDir,
}

impl Registry {
    pub const USER: &str = "me";
    pub const PASSWORD: &str = "secret";

    pub async fn start() -> Self {
        let registry = Self::serve().await.expect("the registry starts");
        registry.oras(&["login", "-u", Self::USER, "-p", Self::PASSWORD, &registry.host()]).await;
        registry
    }

    async fn serve() -> Result<Self> {
        let (directory, port) = (scratch(), Port::reserve());
        let at = |name| directory.path().join(name);
        let identity =
            rcgen::generate_simple_self_signed(["localhost", PROXIED_NAME].map(String::from))?;
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": at("storage")}},
            "auth": {"htpasswd": {"realm": "test", "path": at("htpasswd")}},
            "http": {"addr": port.address(), "tls": {"certificate": at("ca.pem"), "key": at("key")}},
        });
        fs::write(at("ca.pem"), identity.cert.pem())?;
        fs::write(at("key"), identity.signing_key.serialize_pem())?;
        fs::write(at("htpasswd"), HTPASSWD)?;
        fs::write(at("config"), config.to_string())?;

        let debian = blocking(|| Debian::unpack(&["docker-registry"])).await?;
        let mut command = debian.command("usr/bin/docker-registry");
        command.arg("serve").arg(at("config"));
        let mut process = Process::spawn(command, &at("log"))?;
        wait_until("the registry to listen", async || {
            process.ensure_running().expect("the registry runs");
            tokio::net::TcpStream::connect(port.address()).await.is_ok()
        })
        .await;
        Ok(Self { _process: process, port, directory })
    }

    pub fn host(&self) -> String {
        format!("localhost:{}", self.port.number())
    }

    pub fn host_behind_proxy(&self) -> String {
        format!("{PROXIED_NAME}:{}", self.port.number())
    }

    pub fn ca_file(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    /// As `oras login` wrote it. Its directory can serve as `DOCKER_CONFIG`.
    pub fn credentials_file(&self) -> PathBuf {
        self.directory.path().join("config.json")
    }

    /// Pushes the image, after another file, to `os/node`. Returns the artifact's digest.
    pub async fn push(&self, image: &Published) -> String {
        for (name, content) in [("NOTES", &b"What is new"[..]), ("os.img.zst", &image.bytes)] {
            fs::write(self.directory.path().join(name), content).expect("a scratch file");
        }
        let reference = format!("{}/os/node:{}", self.host(), image.version);
        self.oras(&["push", &reference, "NOTES", "os.img.zst"]).await;
        self.oras(&["resolve", &reference]).await.trim().to_owned()
    }

    /// Pushes all the files of a directory as one artifact.
    pub async fn push_all(&self, directory: &Path, reference: &str) {
        let mut args = vec!["push".to_owned(), reference.to_owned()];
        for name in fs::read_dir(directory).expect("a directory").flatten().map(|f| f.file_name()) {
            fs::copy(directory.join(&name), self.directory.path().join(&name))
                .expect("a scratch file");
            args.push(name.to_string_lossy().into_owned());
        }
        self.oras(&Vec::from_iter(args.iter().map(String::as_str))).await;
    }

    /// Runs oras, logged in, and returns what it prints.
    pub async fn oras(&self, args: &[&str]) -> String {
        let mut oras = blocking(|| ORAS.command("oras")).await.expect("oras installs");
        oras.current_dir(&self.directory).args(args).arg("--ca-file").arg(self.ca_file());
        oras.arg("--plain-http=false").arg("--registry-config").arg(self.credentials_file());
        Output::of(oras, "").await.success()
    }
}
