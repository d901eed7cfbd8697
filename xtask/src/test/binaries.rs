//! Builds the product and every test binary, and asks each test binary what it holds.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use osupgrade_testbed::tools::{self, cargo};
use serde_json::Value;

#[derive(Default)]
pub(super) struct TestBinary {
    /// The name of its Cargo target, such as `rollout`.
    pub(super) name: String,
    /// Every test, the ignored ones too.
    pub(super) tests: Vec<String>,
    pub(super) ignored: Vec<String>,
    pub(super) executable: PathBuf,
    pub(super) package_directory: PathBuf,
}

impl TestBinary {
    /// Runs the binary in its package's directory, as `cargo test` would.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.current_dir(&self.package_directory);
        command.env("CARGO_MANIFEST_DIR", &self.package_directory);
        command
    }

    fn list(&self, flags: &[&str]) -> Result<Vec<String>> {
        let listing = tools::run(self.command().args(["--list", "--format=terse"]).args(flags))?;
        Ok(listing.lines().filter_map(|line| Some(line.strip_suffix(": test")?.into())).collect())
    }
}

pub(super) fn build() -> Result<Vec<TestBinary>> {
    let mut build = cargo();
    build.args(["build", "--locked", "--workspace", "--bins", "--tests"]);
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = build.output().context("cannot run cargo")?;
    anyhow::ensure!(output.status.success(), "the workspace does not compile");

    let mut binaries = Vec::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message?;
        if message["profile"]["test"] != true {
            continue;
        }
        let text = |value: &Value| value.as_str().map(str::to_owned).context("cargo's message");
        let mut binary = TestBinary {
            name: text(&message["target"]["name"])?,
            executable: text(&message["executable"])?.into(),
            package_directory: PathBuf::from(text(&message["manifest_path"])?).with_file_name(""),
            ..TestBinary::default()
        };
        binary.tests = binary.list(&[])?;
        binary.ignored = binary.list(&["--ignored"])?;
        binaries.push(binary);
    }
    binaries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(binaries)
}
