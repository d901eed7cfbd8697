//! The benchmarks of downloading and writing: real Debian images, nginx, and loop devices.

pub(super) mod bytes;
mod host;
pub(super) mod memory;
pub(super) mod sharing;
mod shell;
mod site;
pub(super) mod staging;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use osupgrade_testbed::process::scratch;
use osupgrade_testbed::tools::{self, Tool};
use serde_json::Value;
use tempfile::TempDir;

use self::shell::Shell;
use self::site::Site;

const OLD_KUBELET: Tool = Tool::new(&[(
    "kubernetes-node-1.34.0-h6950dcc_0.conda",
    "464c7f3aa374e023cdb066b32e1715141a8c41c71a9c4c21e3a3e31199cda5cf",
)]);

/// What each of these benchmarks starts from.
struct Lab {
    site: Site,
    shell: Shell,
    images: PathBuf,
    directory: TempDir,
}

impl Lab {
    fn new() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "loop devices and mmdebstrap need root");
        let directory = scratch();
        let shell = Shell::new(directory.path())?;
        let recipe = include_str!("scripts/images.sh");
        let name = format!("bench-images-{}", &tools::sha256(recipe.as_bytes())[..8]);
        let images = tools::cached(&name, |directory| {
            eprintln!("building the Debian images");
            let kubelets = [OLD_KUBELET.path("kubelet")?, tools::KUBELET.path("kubelet")?];
            let mut build = shell.command(recipe, &[]);
            build.args(kubelets.map(|path| path.with_file_name("")));
            tools::run(build.current_dir(directory)).map(drop)
        })?;
        Ok(Self { site: Site::start(&shell, directory.path())?, shell, images, directory })
    }

    /// One of those that `scripts/images.sh` makes.
    fn image(&self, name: &str) -> PathBuf {
        self.images.join(format!("{name}.img"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Serves an image as `zstd -3` compresses it. Returns its catalog entry.
    fn publish_whole(&self, name: &str) -> Result<Value> {
        let file = format!("{name}.img.zst");
        let bytes = fs::read(self.images.join(&file))?;
        fs::write(self.site.path(&file), &bytes)?;
        Ok(serde_json::json!({"url": self.site.url(&file), "checksum": tools::sha256(&bytes)}))
    }

    /// Serves an image as the plugin packs it. Returns its catalog entry.
    fn publish_packed(&self, image: &Path, from: Option<&Path>) -> Result<Value> {
        // It looks into an image with the tools of its file system, which the shell has.
        let mut pack = self.shell.command(r#"exec "$@""#, &[&tools::binary("kubectl-osupgrade")?]);
        pack.args(["image", "pack", "-o", "json", "--version", "2", "--base-url"]);
        pack.arg(self.site.url("")).arg("--out-dir").arg(self.site.path("")).arg(image);
        pack.args(from.iter().flat_map(|old| ["--from".as_ref(), old.as_os_str()]));
        Ok(serde_json::from_str(&tools::run(&mut pack)?)?)
    }

    /// The size of the file that an entry's `url` names.
    fn size_of(&self, entry: &Value) -> Result<u64> {
        let name = entry["url"].as_str().and_then(|url| url.rsplit('/').next());
        Ok(self.site.path(name.context("the entry has no URL")?).metadata()?.len())
    }

    /// A figure counts only if the slot has the image.
    fn check(&self, slot: &Path, image: &Path) -> Result<()> {
        self.shell.run(r#"cmp -n "$(stat -Lc %s "$2")" "$1" "$2""#, &[&slot, &image]).map(drop)
    }
}
