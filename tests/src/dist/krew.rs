//! The kubectl plugin by itself, for each platform, and the manifest by which krew installs it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::archive::{self, File};
use super::{Platform, VERSION, license};
use crate::tools::sha256;

const PROGRAM: &str = "kubectl-osupgrade";
/// Krew wants the manifest's file to have the plugin's name.
const NAME: &str = "osupgrade";

/// Writes the archives, and the manifest if it is known where they will be.
pub(super) fn write(directory: &Path, platforms: &[Platform], url: Option<&str>) -> Result<()> {
    let mut entries = Vec::new();
    for Platform { os, architecture, binaries, .. } in platforms {
        // Krew refuses an archive with a link in it, so the one for completion is left out.
        let files = [license()?, File::program(PROGRAM, &binaries.join(PROGRAM))?];
        let bytes = archive::gzip(&archive::tar(&files)?)?;
        let name = format!("{PROGRAM}-{VERSION}-{os}-{architecture}.tar.gz");
        fs::write(directory.join(&name), &bytes)?;
        entries.extend(url.map(|url| {
            json!({
                "selector": {"matchLabels": {"os": os, "arch": architecture}},
                "uri": format!("{}/{name}", url.trim_end_matches('/')),
                "sha256": sha256(&bytes),
                "bin": PROGRAM,
            })
        }));
    }
    if url.is_some() {
        let text = serde_saphyr::to_string(&manifest(&entries))?;
        fs::write(directory.join(format!("{NAME}.yaml")), text)?;
    }
    Ok(())
}

fn manifest(platforms: &[Value]) -> Value {
    json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": NAME},
        "spec": {
            "version": format!("v{VERSION}"),
            "shortDescription": "Start and watch A/B upgrades of nodes' OS",
            "description": "Starts, previews, pauses and rolls back the rollouts of the osupgrade \
                operator, and publishes OS images in its catalogs.",
            "platforms": platforms,
        },
    })
}
