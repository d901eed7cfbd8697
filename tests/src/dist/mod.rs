//! A release: static binaries, the plugin, images, the packaged chart, `install.yaml` and checksums.

pub mod archive;
pub mod arm64;
mod chart;
mod krew;
pub mod oci;
mod platform;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{blocking, scratch};
use crate::tools::{self, repository};
use archive::File;
use platform::Platform;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each package, and its binary.
pub const PROGRAMS: [(&str, &str); 3] = [
    ("osupgrade-controller", "osupgrade-controller"),
    ("osupgrade-agent", "osupgrade-agent"),
    ("osupgrade-cli", "kubectl-osupgrade"),
];
/// Each program that has a container image, and the user that it runs as.
pub const IMAGES: [(&str, &str); 2] =
    [("osupgrade-controller", "65532:65532"), ("osupgrade-agent", "0:0")];

/// The chart's own `image.registry`, for images that are imported on each node and never pulled.
pub const NO_REGISTRY: &str = "localhost";

/// What to put into a release. The default is one for this machine, to be published nowhere.
#[derive(Default)]
pub struct Options {
    /// Rust targets. One for macOS gets only the plugin, which has to be prebuilt.
    pub targets: Vec<String>,
    /// A directory laid out as Cargo's `target/`. The targets that it has are not built again.
    pub prebuilt: Option<PathBuf>,
    /// Where the images will be, and so where the chart looks for them.
    pub registry: Option<String>,
    /// The URL of the directory where the release's files will be. Krew's manifest needs it.
    pub download_url: Option<String>,
}

/// A directory that [`build`] has filled.
pub struct Dist {
    directory: PathBuf,
}

impl Dist {
    pub fn open(directory: &Path) -> Result<Self> {
        let dist = Self { directory: directory.to_owned() };
        // The checksums are written last.
        let is_whole = dist.checksums().exists() && dist.chart().exists();
        is_whole.then_some(dist).with_context(|| {
            let directory = directory.display();
            format!("{directory} holds no whole release of {VERSION}: run `cargo xtask dist` first")
        })
    }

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
        (build(directory.path(), &Options::default()).expect("the release builds"), directory)
    });
    blocking(|| &BUILT.0).await
}

/// Replaces the content of `directory` with a release.
pub fn build(directory: &Path, options: &Options) -> Result<Dist> {
    let platforms = platform::prepare(&options.targets, options.prebuilt.as_deref())?;
    let registry = options.registry.as_deref().unwrap_or(NO_REGISTRY);

    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    fs::create_dir_all(directory)?;
    let dist = Dist { directory: directory.to_owned() };
    let linux = Vec::from_iter(platforms.iter().filter(|platform| platform.is_linux()));
    for Platform { architecture, binaries, .. } in &linux {
        // kubectl runs the link to complete the plugin's arguments.
        let mut files =
            vec![license()?, File::link("kubectl_complete-osupgrade", "kubectl-osupgrade")];
        for (_, program) in PROGRAMS {
            files.push(File::program(program, &binaries.join(program))?);
        }
        fs::write(dist.binaries(architecture), archive::gzip(&archive::tar(&files)?)?)?;
    }
    for (program, user) in IMAGES {
        fs::write(dist.image(program), image(registry, program, user, &linux, &[])?)?;
    }
    chart::write(&dist, registry)?;
    krew::write(directory, &platforms, options.download_url.as_deref())?;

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

/// Builds [`PROGRAMS`] for a Rust target, statically linked, and returns their directory.
pub fn static_binaries(target: &str) -> Result<PathBuf> {
    let mut cargo = tools::cargo();
    cargo.arg("build");
    build_static(cargo, target, "")
}

/// `cargo` has the arguments up to `build`.
fn build_static(mut cargo: Command, target: &str, rust_flags: &str) -> Result<PathBuf> {
    cargo.args(["--release", "--locked", "--target", target]);
    cargo.args(PROGRAMS.map(|(package, _)| format!("--package={package}")));
    // Either of these would silently take the place of the target's flags.
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    let flags = format!("CARGO_TARGET_{}_RUSTFLAGS", target.to_uppercase().replace('-', "_"));
    cargo.env(flags, format!("-C target-feature=+crt-static {rust_flags}"));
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
        let platform = Platform::new(&native_target(), binary.with_file_name(""))?;
        let path = directory.join(format!("{program}.oci.tar"));
        fs::write(&path, image(NO_REGISTRY, program, user, &[&platform], &libraries)?)?;
        Ok(path)
    };
    IMAGES.into_iter().map(write).collect()
}

/// The OCI archive of one program.
fn image(
    registry: &str,
    program: &str,
    user: &str,
    platforms: &[&Platform],
    libraries: &[&str],
) -> Result<Vec<u8>> {
    let path = format!("usr/bin/{program}");
    let mut image = oci::Image::new(&format!("{registry}/{program}"), VERSION);
    for Platform { architecture, binaries, .. } in platforms {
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

fn license() -> Result<File> {
    Ok(File::text("LICENSE", fs::read(repository().join("LICENSE"))?))
}
