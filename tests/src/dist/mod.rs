//! A release: static binaries, images, the packaged chart, `install.yaml` and their checksums.

pub mod archive;
pub mod oci;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tempfile::TempDir;

use crate::NAMESPACE;
use crate::process::{blocking, scratch};
use crate::tools::{self, repository};
use archive::File;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each package, and its binary.
pub const PROGRAMS: [(&str, &str); 3] = [
    ("osupgrade-controller", "osupgrade-controller"),
    ("osupgrade-agent", "osupgrade-agent"),
    ("osupgrade-cli", "kubectl-osupgrade"),
];
/// Each program that has a container image, and the user that it runs as.
const IMAGES: [(&str, &str); 2] =
    [("osupgrade-controller", "65532:65532"), ("osupgrade-agent", "0:0")];

/// A directory that [`build`] has filled.
pub struct Dist {
    directory: PathBuf,
}

impl Dist {
    /// The archive of the binaries for `amd64` or `arm64`.
    pub fn binaries(&self, architecture: &str) -> PathBuf {
        self.directory.join(format!("osupgrade-{VERSION}-linux-{architecture}.tar.gz"))
    }

    /// The OCI archive of `osupgrade-controller` or `osupgrade-agent`, for every architecture.
    pub fn image(&self, program: &str) -> PathBuf {
        self.directory.join(format!("{program}-{VERSION}.oci.tar"))
    }

    pub fn chart(&self) -> PathBuf {
        self.directory.join(format!("osupgrade-{VERSION}.tgz"))
    }

    pub fn install_yaml(&self) -> PathBuf {
        self.directory.join("install.yaml")
    }

    pub fn checksums(&self) -> PathBuf {
        self.directory.join("SHA256SUMS")
    }

    pub fn files(&self) -> Result<Vec<String>> {
        let names = fs::read_dir(&self.directory)?.map(|file| file.map(|file| file.file_name()));
        let mut names: Vec<String> =
            names.map(|name| Ok(name?.to_string_lossy().into_owned())).collect::<Result<_>>()?;
        names.sort();
        Ok(names)
    }
}

/// A release for this machine, built once for all the tests of a process.
pub async fn shared() -> &'static Dist {
    static BUILT: LazyLock<(Dist, TempDir)> = LazyLock::new(|| {
        let directory = scratch();
        (build(directory.path(), &[]).expect("the release builds"), directory)
    });
    blocking(|| &BUILT.0).await
}

/// Replaces the content of `directory` with a release for these Rust targets, or for this machine.
pub fn build(directory: &Path, targets: &[String]) -> Result<Dist> {
    let native = [native_target()];
    let mut platforms = Vec::new();
    for target in if targets.is_empty() { &native } else { targets } {
        let architecture = architecture(target)?;
        if platforms.iter().any(|(known, _)| *known == architecture) {
            bail!("{target} is a second target for {architecture}");
        }
        platforms.push((architecture, target));
    }
    let platforms: Vec<_> = (platforms.into_iter())
        .map(|(architecture, target)| Ok((architecture, static_binaries(target)?)))
        .collect::<Result<_>>()?;

    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    fs::create_dir_all(directory)?;
    let dist = Dist { directory: directory.to_owned() };
    for (architecture, binaries) in &platforms {
        // kubectl runs the link to complete the plugin's arguments.
        let mut files =
            vec![license()?, File::link("kubectl_complete-osupgrade", "kubectl-osupgrade")];
        for (_, program) in PROGRAMS {
            files.push(File::program(program, &binaries.join(program))?);
        }
        fs::write(dist.binaries(architecture), archive::gzip(&archive::tar(&files)?)?)?;
    }
    for (program, user) in IMAGES {
        fs::write(dist.image(program), image(program, user, &platforms, &[])?)?;
    }
    write_manifests(&dist)?;

    let mut checksums = String::new();
    for name in dist.files()? {
        checksums += &format!("{}  {name}\n", tools::sha256(&fs::read(directory.join(&name))?));
    }
    fs::write(dist.checksums(), checksums)?;
    Ok(dist)
}

/// The Rust target of this machine.
pub fn native_target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}

fn architecture(target: &str) -> Result<&'static str> {
    match target.split_once("-unknown-linux-") {
        Some(("x86_64", _)) => Ok("amd64"),
        Some(("aarch64", _)) => Ok("arm64"),
        _ => bail!("{target} is not x86_64-unknown-linux-* or aarch64-unknown-linux-*"),
    }
}

/// Builds [`PROGRAMS`] for a Rust target, statically linked, and returns their directory.
pub fn static_binaries(target: &str) -> Result<PathBuf> {
    let mut cargo = tools::cargo();
    cargo.args(["build", "--release", "--locked", "--target", target]);
    cargo.args(PROGRAMS.map(|(package, _)| format!("--package={package}")));
    // Either of these would silently take the place of the target's flags.
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    let flags = format!("CARGO_TARGET_{}_RUSTFLAGS", target.to_uppercase().replace('-', "_"));
    cargo.env(flags, "-C target-feature=+crt-static");
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let binary: PathBuf = tools::run(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no binary")?;
    Ok(binary.with_file_name(""))
}

/// Writes the OCI archives of the binaries under test into `directory`, and returns their paths.
///
/// They are laid out as a release's images, but need no release build: a debug binary is not
/// static, so its shared libraries go into the image too.
pub fn test_images(directory: &Path) -> Result<Vec<PathBuf>> {
    let write = |(program, user)| {
        let binary = tools::binary(program)?;
        let linked = tools::run(Command::new("ldd").arg(&binary))?;
        let libraries = Vec::from_iter(linked.split_whitespace().filter(|w| w.starts_with('/')));
        let platform = (architecture(&native_target())?, binary.with_file_name(""));
        let path = directory.join(format!("{program}.oci.tar"));
        fs::write(&path, image(program, user, &[platform], &libraries)?)?;
        Ok(path)
    };
    IMAGES.into_iter().map(write).collect()
}

/// The OCI archive of one program. Each platform is an architecture and the directory of its binaries.
fn image(
    program: &str,
    user: &str,
    platforms: &[(&str, PathBuf)],
    libraries: &[&str],
) -> Result<Vec<u8>> {
    let path = format!("usr/bin/{program}");
    let mut image = oci::Image::new(&format!("localhost/{program}"), VERSION);
    for (architecture, binaries) in platforms {
        let mut files = vec![
            license()?,
            // Without this, glibc would look in /etc/hosts only when DNS is down.
            File::text("etc/nsswitch.conf", "hosts: files dns\n"),
            File::program(&path, &binaries.join(program))?,
        ];
        for library in libraries {
            files.push(File::program(library.trim_start_matches('/'), Path::new(library))?);
        }
        image.add_platform(architecture, &files, &[&format!("/{path}")], user)?;
    }
    image.archive()
}

fn write_manifests(dist: &Dist) -> Result<()> {
    let mut package = tools::HELM.command("helm")?;
    package.args(["package", "--version", VERSION, "--app-version", VERSION, "--destination"]);
    tools::run(package.arg(&dist.directory).arg(repository().join("charts/osupgrade")))?;

    let mut template = tools::HELM.command("helm")?;
    template.args(["template", "osupgrade", "--namespace", NAMESPACE]).arg(dist.chart());
    let namespace = format!(
        "\
apiVersion: v1
kind: Namespace
metadata:
  name: {NAMESPACE}
  labels:
    pod-security.kubernetes.io/enforce: privileged
"
    );
    Ok(fs::write(dist.install_yaml(), namespace + &tools::run(&mut template)?)?)
}

fn license() -> Result<File> {
    Ok(File::text("LICENSE", fs::read(repository().join("LICENSE"))?))
}
