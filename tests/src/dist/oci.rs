//! Container images of one layer, in the OCI image layout, made with no container engine.

use anyhow::Result;
use serde_json::{Value, json};

use super::archive::{self, File};
use crate::tools::sha256;

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

pub struct Image {
    name: String,
    tag: String,
    files: Vec<File>,
    manifests: Vec<Value>,
}

impl Image {
    pub fn new(name: &str, tag: &str) -> Self {
        Self { name: name.into(), tag: tag.into(), files: Vec::new(), manifests: Vec::new() }
    }

    pub fn add_platform(
        &mut self,
        architecture: &str,
        files: &[File],
        entrypoint: &[&str],
        user: &str,
    ) -> Result<()> {
        let tar = archive::tar(files)?;
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {
                "Entrypoint": entrypoint,
                "User": user,
                "Env": ["PATH=/usr/bin"],
                "Labels": {
                    "org.opencontainers.image.version": self.tag,
                    "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
                },
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&tar))]},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.store(CONFIG, config.to_string()),
            "layers": [self.store(LAYER, archive::gzip(&tar)?)],
        });
        let mut descriptor = self.store(MANIFEST, manifest.to_string());
        descriptor["platform"] = json!({"architecture": architecture, "os": "linux"});
        self.manifests.push(descriptor);
        Ok(())
    }

    /// A tar archive, as `ctr images import`, oras and skopeo read it.
    pub fn archive(mut self) -> Result<Vec<u8>> {
        let platforms = index(&self.manifests);
        let mut image = self.store(INDEX, platforms);
        image["annotations"] = json!({
            "io.containerd.image.name": format!("{}:{}", self.name, self.tag),
            "org.opencontainers.image.ref.name": self.tag,
        });
        self.files.push(File::text("index.json", index(&[image])));
        self.files.push(File::text("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#));
        archive::tar(&self.files)
    }

    /// Adds a blob, and returns its descriptor.
    fn store(&mut self, media_type: &str, blob: impl Into<Vec<u8>>) -> Value {
        let blob = blob.into();
        let (digest, size) = (sha256(&blob), blob.len());
        self.files.push(File::text(&format!("blobs/sha256/{digest}"), blob));
        json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size})
    }
}

fn index(manifests: &[Value]) -> String {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}).to_string()
}
