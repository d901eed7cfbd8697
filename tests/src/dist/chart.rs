//! The packaged chart, and `install.yaml`, which is rendered from it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Dist, NO_REGISTRY, VERSION};
use crate::process::scratch;
use crate::tools::{self, HELM, repository};
use crate::{NAMESPACE, parse_yaml};

impl Dist {
    /// The registry that the release was built for, which is the chart's default for its images.
    pub fn registry(&self) -> Result<String> {
        let values = tools::run(HELM.command("helm")?.args(["show", "values"]).arg(self.chart()))?;
        let values = parse_yaml(&values)?;
        let registry = values.first().and_then(|values| values["image"]["registry"].as_str());
        registry.map(str::to_owned).context("the chart has no image.registry")
    }
}

pub(super) fn write(dist: &Dist, registry: &str) -> Result<()> {
    package(dist, registry)?;
    let mut template = HELM.command("helm")?;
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

/// The values are edited as text, since `helm show values` should keep their comments.
fn package(dist: &Dist, registry: &str) -> Result<()> {
    let copy = scratch();
    let chart = repository().join("charts/osupgrade/.");
    tools::run(Command::new("cp").arg("-r").arg(chart).arg(copy.path()))?;
    let path = copy.path().join("values.yaml");
    let (values, line) = (fs::read_to_string(&path)?, |name| format!("  registry: {name}\n"));
    ensure!(values.contains(&line(NO_REGISTRY)), "the chart's image.registry is not {NO_REGISTRY}");
    fs::write(path, values.replace(&line(NO_REGISTRY), &line(registry)))?;

    let mut package = HELM.command("helm")?;
    package.args(["package", "--version", VERSION, "--app-version", VERSION, "--destination"]);
    tools::run(package.arg(&dist.directory).arg(copy.path())).map(drop)
}
