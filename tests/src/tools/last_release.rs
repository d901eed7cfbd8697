//! The programs and the chart of the last release, built from git history.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{cached, cargo, repository, run};
use crate::process::scratch;

const COMMIT: &str = "170e7e9d02be3d3a30ef912bc9ac84d29780ab5c";
/// The folder of each program's package in that commit, and the program.
const PROGRAMS: [(&str, &str); 3] = [
    ("controller", "osupgrade-controller"),
    ("node-agent", "osupgrade-agent"),
    ("cli", "kubectl-osupgrade"),
];

pub struct LastRelease {
    directory: PathBuf,
}

impl LastRelease {
    /// Builds it, unless it is in the cache.
    pub fn get() -> Result<Self> {
        Ok(Self { directory: cached(&format!("osupgrade-{COMMIT:.7}"), build)? })
    }

    pub fn binary(&self, program: &str) -> PathBuf {
        self.directory.join(program)
    }

    pub fn chart(&self) -> PathBuf {
        self.directory.join("charts/osupgrade")
    }
}

/// What `cargo metadata` says of this checkout.
#[derive(Deserialize)]
struct Workspace {
    target_directory: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    req: String,
    /// `None` for a package of the workspace.
    source: Option<String>,
    /// `None` unless it is only for tests or build scripts.
    kind: Option<String>,
    uses_default_features: bool,
    features: Vec<String>,
}

/// A debug build of the release's own code, against this checkout's versions of the libraries. It
/// is made in this checkout's target directory, where those are compiled already.
fn build(destination: &Path) -> Result<()> {
    eprintln!("building the last release, {COMMIT:.7}");
    let source = scratch();
    export(source.path(), &["Cargo.toml", "crates", "examples"])?;
    export(destination, &["charts"])?;
    let metadata = run(cargo().args(["metadata", "--format-version=1", "--no-deps"]))?;
    let ours: Workspace = serde_json::from_str(&metadata)?;
    rename_packages(source.path())?;
    share_libraries(source.path(), &ours)?;

    let mut build = cargo();
    build.args(["build", "--workspace", "--bins", "--manifest-path"]);
    run(build
        .arg(source.path().join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&ours.target_directory))?;
    for (_, program) in PROGRAMS {
        let built = ours.target_directory.join(format!("debug/released-{program}"));
        fs::copy(built, destination.join(program))?;
    }
    Ok(())
}

fn export(directory: &Path, paths: &[&str]) -> Result<()> {
    let archive = directory.join("export.tar");
    let mut git = Command::new("git");
    git.current_dir(repository()).args(["archive", "--output"]).arg(&archive);
    run(git.arg(COMMIT).args(paths)).with_context(|| {
        format!(
            "cannot read the last release, commit {COMMIT:.7}, from git history; in a shallow \
             clone, run `git fetch --unshallow`"
        )
    })?;
    tar::Archive::new(fs::File::open(&archive)?).unpack(directory)?;
    Ok(fs::remove_file(archive)?)
}

/// Keeps the release's build from overwriting ours. Cargo tells libraries apart by their paths in
/// the workspace, and programs by their names.
fn rename_packages(source: &Path) -> Result<()> {
    fs::rename(source.join("crates"), source.join("released"))?;
    edit(&source.join("Cargo.toml"), |text| text.replace("\"crates/", "\"released/"))?;
    for (folder, program) in PROGRAMS {
        let table = |name: &str| format!("[[bin]]\nname = \"{name}\"\npath = \"src/main.rs\"\n");
        edit(&source.join("released").join(folder).join("Cargo.toml"), |text| {
            text.replace(&table(program), "") + &table(&format!("released-{program}"))
        })?;
    }
    Ok(())
}

/// A compiled library is reused only for the same version and features. So the release gets our lock
/// file, and in place of its tests an empty package that asks for every feature that we do.
fn share_libraries(source: &Path, ours: &Workspace) -> Result<()> {
    let mut libraries = BTreeMap::<_, BTreeSet<&str>>::new();
    let dependencies = ours.packages.iter().flat_map(|package| &package.dependencies);
    for library in dependencies.filter(|d| d.source.is_some() && d.kind.is_none()) {
        let features = libraries.entry((&library.name, &library.req)).or_default();
        features.extend(library.features.iter().map(String::as_str));
        features.extend(library.uses_default_features.then_some("default"));
    }
    let mut manifest = "[package]\nname = \"features\"\nedition = \"2024\"\n".to_owned();
    for ((name, version), mut features) in libraries {
        let default = features.remove("default");
        manifest += &format!(
            "[dependencies.{name}]\nversion = {version:?}\ndefault-features = {default}\n\
             features = {:?}\n",
            Vec::from_iter(features)
        );
    }
    fs::create_dir_all(source.join("features/src"))?;
    fs::write(source.join("features/src/lib.rs"), "")?;
    fs::write(source.join("features/Cargo.toml"), manifest)?;
    fs::copy(repository().join("Cargo.lock"), source.join("Cargo.lock"))?;
    edit(&source.join("Cargo.toml"), |text| text.replace(r#""tests", "xtask""#, r#""features""#))
}

fn edit(path: &Path, change: impl FnOnce(String) -> String) -> Result<()> {
    Ok(fs::write(path, change(fs::read_to_string(path)?))?)
}
