//! nginx, serving a directory on loopback and counting what passes.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use osupgrade_testbed::process::{Port, Process};

use super::shell::Shell;

const CONFIG: &str = "daemon off; master_process off; pid nginx.pid; events {}
http {
    log_format sizes '$request_length $bytes_sent';
    access_log access.log sizes;
    sendfile on;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server { listen ADDRESS; root www; }
}";

pub(super) struct Site {
    _nginx: Process,
    port: Port,
    directory: PathBuf,
}

/// Requests and answers, with their headers.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub bytes: u64,
    pub requests: usize,
}

impl Site {
    pub(super) fn start(shell: &Shell, directory: &Path) -> Result<Self> {
        let (port, directory) = (Port::reserve(), directory.join("site"));
        fs::create_dir_all(directory.join("www"))?;
        let config = CONFIG.replace("ADDRESS", &port.address().to_string());
        fs::write(directory.join("nginx.conf"), config)?;
        let command = shell.command(r#"exec nginx -e stderr -p "$1" -c nginx.conf"#, &[&directory]);
        let mut nginx = Process::spawn(command, &directory.join("nginx.log"))?;
        while TcpStream::connect(port.address()).is_err() {
            nginx.ensure_running()?;
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(Self { _nginx: nginx, port, directory })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.join("www").join(name)
    }

    pub(super) fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address())
    }

    pub(super) fn traffic_of<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Traffic> {
        let log = self.directory.join("access.log");
        fs::write(&log, "")?;
        work()?;
        // nginx logs a request once it has seen the connection close.
        std::thread::sleep(Duration::from_millis(500));
        let log = fs::read_to_string(log)?;
        let bytes = log.split_whitespace().map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Traffic { bytes, requests: log.lines().count() })
    }
}
