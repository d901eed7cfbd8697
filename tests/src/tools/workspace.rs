//! This repository, and the binaries that it builds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};
use serde_json::Value;

use super::run;

/// Names a directory of ready-built binaries to test, in place of a debug build.
pub const BINARIES_VARIABLE: &str = "OSUPGRADE_BINARIES";

static CHOSEN: OnceLock<PathBuf> = OnceLock::new();

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is inside the repository")
}

/// `cargo`, in the repository's root.
pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(repository());
    // Cargo sets these for the program that it runs. Build scripts watch them, so a nested cargo
    // that inherited them would rebuild half the tree.
    for (name, _) in std::env::vars_os() {
        let ours = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "OUT_DIR"];
        if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Does for this process what [`BINARIES_VARIABLE`] does.
pub fn use_binaries(directory: PathBuf) {
    CHOSEN.set(directory).expect("the binaries are chosen once");
}

/// The path of a binary of this workspace, such as `osupgrade-agent`. Builds it, once a process.
pub fn binary(name: &str) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());

    let named = || std::env::var_os(BINARIES_VARIABLE).map(PathBuf::from);
    if let Some(directory) = CHOSEN.get().cloned().or_else(named) {
        return Ok(directory.join(name));
    }
    let mut built = BUILT.lock().expect("no panic under the lock");
    if let Some(path) = built.get(name) {
        return Ok(path.clone());
    }
    // `--workspace` resolves features as the test build does, so that dependencies are shared.
    let build = ["build", "--workspace", "--message-format=json-render-diagnostics", "--bin", name];
    let path: PathBuf = run(cargo().args(build))?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no {name}"))?;
    built.insert(name.to_owned(), path.clone());
    Ok(path)
}
