//! The CRDs, generated from the types of `osupgrade-api`.

use std::fs;

use anyhow::{Context, Result, ensure};
use osupgrade_testbed::tools::repository;

/// Helm reads nothing outside a chart, so the chart has a copy.
const DIRECTORIES: [&str; 2] = ["crds", "charts/osupgrade/files/crds"];
const HEADER: &str = "# Generated from crates/api by `cargo xtask crds`. Do not edit.\n";

pub(crate) fn run(check: bool) -> Result<()> {
    for crd in osupgrade_api::crds() {
        let name = crd.metadata.name.as_deref().context("a CRD has a name")?;
        let text = HEADER.to_owned() + &serde_saphyr::to_string(&crd)?;
        for directory in DIRECTORIES {
            let path = repository().join(directory).join(format!("{name}.yaml"));
            if check {
                let current = fs::read_to_string(&path).is_ok_and(|found| found == text);
                ensure!(current, "{directory}/{name}.yaml is out of date: run `cargo xtask crds`");
            } else {
                fs::create_dir_all(repository().join(directory))?;
                fs::write(&path, &text)?;
            }
        }
    }
    Ok(())
}
