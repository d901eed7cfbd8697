//! Pinned conda-forge packages, fetched and unpacked with no conda.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{cached, cargo, repository, run, sha256};

/// Names a mirror of the conda-forge channel: the directory that holds `linux-64/`.
const CHANNEL_VARIABLE: &str = "OSUPGRADE_CONDA_CHANNEL";
const DOWNLOAD_ATTEMPTS: u64 = 4;

/// Packages of conda-forge, unpacked into one prefix.
#[derive(Clone, Copy)]
pub struct Tool {
    packages: &'static [(&'static str, &'static str)],
}

impl Tool {
    /// Each package is its file name and SHA-256: first the tool, then libraries that it loads.
    /// The file is in `linux-64`, unless its name begins with another directory.
    pub const fn new(packages: &'static [(&'static str, &'static str)]) -> Self {
        Self { packages }
    }

    /// The path of one of the tool's programs. Installs the tool if need be.
    pub fn path(&self, program: &str) -> Result<PathBuf> {
        let path = self.prefix()?.join("bin").join(program);
        ensure!(path.exists(), "{} does not exist", path.display());
        Ok(path)
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        self.path(program).map(Command::new)
    }

    fn prefix(&self) -> Result<PathBuf> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the test bed's tools are pinned for Linux on x86-64"
        );
        let (first, _) = self.packages.first().context("a tool needs a package")?;
        let stem = first.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let pins = sha256(format!("{:?}", self.packages).as_bytes());
        cached(&format!("{stem}-{}", &pins[..8]), |prefix| {
            let channel = channel()?;
            for (file, expected) in self.packages {
                eprintln!("installing {file}");
                let directory = if file.contains('/') { "" } else { "linux-64/" };
                let archive = download(&format!("{channel}/{directory}{file}"))?;
                let found = sha256(&archive);
                ensure!(found == *expected, "{file} has SHA-256 {found}, not {expected}");
                unpack(file, &archive, prefix)?;
            }
            Ok(())
        })
    }
}

fn channel() -> Result<String> {
    let address = match std::env::var(CHANNEL_VARIABLE) {
        Ok(address) => address,
        Err(_) => fs::read_to_string(cached("conda-forge", look_up_channel)?.join("address"))?,
    };
    Ok(address.trim().trim_end_matches('/').to_owned())
}

fn look_up_channel(directory: &Path) -> Result<()> {
    eprintln!("building tests/channel to find conda-forge; {CHANNEL_VARIABLE} would skip this");
    let target = directory.join("target");
    let address = run(cargo()
        .args(["run", "--quiet", "--locked", "--manifest-path"])
        .arg(repository().join("tests/channel/Cargo.toml"))
        .arg("--target-dir")
        .arg(&target))?;
    fs::remove_dir_all(target)?;
    Ok(fs::write(directory.join("address"), address)?)
}

fn download(url: &str) -> Result<Vec<u8>> {
    crate::http::install_tls();
    let get = async || {
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(Duration::from_secs(120))
            .build()?;
        client.get(url).send().await?.error_for_status()?.bytes().await
    };
    let with_retries = async {
        for attempt in 1..DOWNLOAD_ATTEMPTS {
            match get().await {
                Err(error) if !error.status().is_some_and(|code| code.is_client_error()) => {
                    tokio::time::sleep(Duration::from_secs(attempt)).await;
                }
                outcome => return outcome,
            }
        }
        get().await
    };
    // The caller may be inside a runtime, where another cannot be started.
    let outcome = std::thread::scope(|scope| {
        let fetch = || -> Result<Vec<u8>> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(with_retries)?.into())
        };
        scope.spawn(fetch).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    outcome.with_context(|| format!("the download failed; {CHANNEL_VARIABLE} can name a mirror"))
}

fn unpack(file: &str, archive: &[u8], prefix: &Path) -> Result<()> {
    let files: Box<dyn Read> = if file.ends_with(".tar.bz2") {
        Box::new(bzip2::bufread::MultiBzDecoder::new(archive))
    } else {
        Box::new(zstd::Decoder::with_buffer(payload(archive)?)?)
    };
    Ok(tar::Archive::new(files).unpack(prefix)?)
}

/// A `.conda` file is an uncompressed zip, whose `pkg-*.tar.zst` member has the files.
fn payload(archive: &[u8]) -> Result<&[u8]> {
    let zip = rawzip::ZipArchive::from_slice(archive)?;
    let mut members = zip.entries();
    while let Some(member) = members.next_entry()? {
        if member.file_path().as_ref().starts_with(b"pkg-") {
            let (start, end) = zip.get_entry(member.wayfinder())?.compressed_data_range();
            return Ok(&archive[start.try_into()?..end.try_into()?]);
        }
    }
    bail!("the package has no pkg-*.tar.zst")
}
