//! Serves a release at an address that guests can reach.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::qemu::IMAGE_SERVER;
use super::system::Parts;
use crate::{Bed, Output, Published};

/// What the plugin is told of the image server.
pub(super) fn base_url() -> String {
    format!("http://{IMAGE_SERVER}/")
}

/// Serves a file that is already compressed, as a root image.
pub(super) fn serve(bed: &Bed, version: &str, name: &str, bytes: Vec<u8>) -> Published {
    let mut published = bed.images().publish_bytes(version, name, bytes);
    published.url = published.url.replace(&bed.images().address().to_string(), IMAGE_SERVER);
    published
}

/// Serves a part in zstd. It returns the file, and the part's fields in a catalog.
pub(super) fn serve_part(bed: &Bed, version: &str, name: &str, bytes: &[u8]) -> (Published, Value) {
    let compressed = zstd::encode_all(bytes, 1).expect("compressing into memory");
    let file = serve(bed, version, &format!("{version}.{name}.zst"), compressed);
    let fields = json!({"url": file.url, "checksum": file.checksum, "size": bytes.len()});
    (file, fields)
}

/// Serves all that the plugin has written to `directory`, and returns one of the files.
pub(super) fn serve_directory(bed: &Bed, version: &str, directory: &Path) -> Published {
    let files = fs::read_dir(directory).expect("the plugin made the directory").map(|file| {
        let file = file.expect("the directory reads");
        let bytes = fs::read(file.path()).expect("the file reads");
        serve(bed, version, &file.file_name().to_string_lossy(), bytes)
    });
    files.reduce(|_, last| last).expect("the plugin wrote a file")
}

/// With `patch_from`, the root is packed for delta downloads. Otherwise the result's URL is that of
/// the root's file, so that a test can give it a fault.
pub(super) async fn publish(
    bed: &Bed,
    version: &str,
    parts: &Parts,
    patch_from: Option<&[u8]>,
) -> Published {
    let (published, mut root) = match patch_from {
        Some(old) => pack(bed, version, &parts.root, old).await,
        None => serve_part(bed, version, "root", &parts.root),
    };
    if let Some(uuid) = &parts.root_uuid {
        (root["partUUID"], root["partLabel"]) = (json!(uuid), json!(format!("os_{version}")));
    }
    let mut all = json!({"root": root});
    if let Some((name, bytes)) = &parts.kernel {
        all[name] = serve_part(bed, version, name, bytes).1;
    }
    published.with_entry(json!({"version": version, "parts": all}))
}

async fn pack(bed: &Bed, version: &str, new: &[u8], old: &[u8]) -> (Published, Value) {
    let directory = bed.new_directory("pack");
    for (name, bytes) in [("new", new), ("old", old)] {
        fs::write(directory.join(name), bytes).expect("the scratch directory is writable");
    }
    let mut plugin = bed.command(&bed.binary("kubectl-osupgrade").await);
    plugin.args(["image", "pack", "new", "--from=old", "--out-dir=out", "--output=json"]);
    plugin.args(["--base-url", &base_url()]).current_dir(&directory);
    let entry: Value = serde_json::from_str(&Output::of(plugin, "").await.success())
        .expect("the plugin prints JSON");
    let fields = ["url", "checksum", "size", "index"].map(|key| (key, entry[key].clone()));
    (serve_directory(bed, version, &directory.join("out")), fields.into_iter().collect())
}
