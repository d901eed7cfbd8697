//! `cargo xtask dist` builds a release, and `cargo xtask publish` pushes it to a registry.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use osupgrade_testbed::dist::{self, Dist, IMAGES, NO_REGISTRY, VERSION};
use osupgrade_testbed::process::scratch;
use osupgrade_testbed::tools::{HELM, ORAS};

use crate::execute;

const DIRECTORY: &str = "dist";
const USERNAME: &str = "REGISTRY_USERNAME";
const PASSWORD: &str = "REGISTRY_PASSWORD";

#[derive(clap::Args)]
pub(crate) struct DistArgs {
    /// A target for Linux, or for the plugin on macOS; may be repeated [default: this machine's]
    #[arg(long = "target", value_name = "TRIPLE")]
    targets: Vec<String>,
    /// Take a target's programs from DIRECTORY/TRIPLE/release, if that exists, and do not build them
    #[arg(long, value_name = "DIRECTORY", env = "OSUPGRADE_PREBUILT")]
    prebuilt: Option<PathBuf>,
    /// Where the images and the chart will be published, such as registry.example.com/team
    #[arg(long, value_name = "HOST[/PATH]", value_parser = registry)]
    registry: Option<String>,
    /// Where the files in dist/ will be served. With it, a manifest for krew is written too
    #[arg(long, value_name = "URL", value_parser = download_url)]
    download_url: Option<String>,
    /// Fail unless this git tag names the workspace's version
    #[arg(long)]
    tag: Option<String>,
}

fn registry(text: &str) -> Result<String> {
    let text = text.trim_end_matches('/');
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-_:/".contains(c);
    let host = text.split('/').next().unwrap_or_default();
    // Container runtimes take a first part with no dot or port for a path on their default registry.
    let is_host = host.contains(['.', ':']) && !host.ends_with(':');
    ensure!(
        is_host && text.chars().all(is_allowed),
        "give a host and perhaps a path, in lower case and with no scheme, such as \
         registry.example.com/team"
    );
    Ok(text.to_owned())
}

fn download_url(text: &str) -> Result<String> {
    ensure!(text.starts_with("https://") || text.starts_with("http://"), "give an http(s) URL");
    Ok(text.to_owned())
}

pub(crate) fn build(args: DistArgs) -> Result<()> {
    let DistArgs { targets, prebuilt, registry, download_url, tag } = args;
    if let Some(tag) = tag.filter(|tag| *tag != format!("v{VERSION}")) {
        bail!(
            "the tag is {tag}, but Cargo.toml has {VERSION}: change one so that it is v{VERSION}"
        );
    }
    let options = dist::Options { targets, prebuilt, registry, download_url };
    let dist = dist::build(Path::new(DIRECTORY), &options)?;
    dist.files()?.iter().for_each(|file| println!("{DIRECTORY}/{file}"));
    Ok(())
}

pub(crate) fn publish() -> Result<()> {
    let dist = Dist::open(Path::new(DIRECTORY))?;
    let registry = dist.registry()?;
    ensure!(
        registry != NO_REGISTRY,
        "this release was built for no registry: run `cargo xtask dist --registry HOST/PATH` first"
    );
    let directory = scratch();
    let login = log_in(&registry, directory.path())?;

    // The chart goes last, so that nobody can install one whose images are missing.
    for (program, _) in IMAGES {
        let mut oras = ORAS.command("oras")?;
        oras.args(["cp", "--to-plain-http=false", "--from-oci-layout"]);
        oras.arg(format!("{}:{VERSION}", dist.image(program).display()));
        oras.arg(format!("{registry}/{program}:{VERSION}"));
        execute(with_login(&mut oras, "--to-registry-config", login.as_deref()))?;
    }
    let mut helm = HELM.command("helm")?;
    helm.arg("push").arg(dist.chart()).arg(format!("oci://{registry}"));
    execute(with_login(&mut helm, "--registry-config", login.as_deref()))
}

/// Stores the environment's login, if it has one, in a file in `directory`.
fn log_in(registry: &str, directory: &Path) -> Result<Option<PathBuf>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (user, password) = match (variable(USERNAME), variable(PASSWORD)) {
        (Some(user), Some(password)) => (user, password),
        (None, None) => return Ok(None),
        _ => bail!("set both {USERNAME} and {PASSWORD}, or neither to use Docker's login"),
    };
    // An argument would show in the list of processes, and in our own errors.
    let (input, mut writer) = std::io::pipe()?;
    writer.write_all(password.as_bytes())?;
    drop(writer);

    let file = directory.join("config.json");
    let mut oras = ORAS.command("oras")?;
    oras.args(["login", "--plain-http=false", "--password-stdin", "--username", &user]);
    oras.args(registry.split('/').next()).stdin(input);
    execute(with_login(&mut oras, "--registry-config", Some(&file)))?;
    Ok(Some(file))
}

fn with_login<'a>(command: &'a mut Command, flag: &str, file: Option<&Path>) -> &'a mut Command {
    match file {
        Some(file) => command.arg(flag).arg(file),
        None => command,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_is_a_host_and_a_path() {
        assert_eq!(registry("registry.example.com/a/b/").unwrap(), "registry.example.com/a/b");
        assert_eq!(registry("depot:5000").unwrap(), "depot:5000");
        for bad in ["", "team", "oci://example.com", "example.com/Team", "me:pw@example.com"] {
            assert!(registry(bad).is_err(), "{bad}");
        }
    }
}
