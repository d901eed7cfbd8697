//! An image as a catalog spells it, with the fields in the order in which they are written.

use osupgrade_catalog::{Image, Part};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

#[derive(Default)]
pub(crate) struct Entry(pub(crate) Vec<(String, Field)>);

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Field {
    Value(Value),
    Map(Entry),
}

impl Entry {
    /// What restricts an entry comes before its checksum, so that in a copy of the file that is cut
    /// short, no entry is valid without it. `kubernetes_version` is spelled as its author gave it.
    pub(crate) fn of(image: &Image, kubernetes_version: Option<&str>) -> Self {
        let (release, variants) = (&image.release, &image.hardware.variants);
        let variant = if variants.len() > 1 { json!(variants) } else { json!(variants.first()) };
        let entry = Self::default()
            .with("version", image.version())
            .with("arch", &image.hardware.arch)
            .with("variant", variant)
            .with("minVersion", &image.min_version)
            .with("kubernetesVersion", kubernetes_version)
            .with("requires", Some(&image.requires).filter(|names| !names.is_empty()))
            .with("signature", &release.signature);
        if let Some(root) = release.single() {
            return entry.with_part(root);
        }
        let parts = release.parts.iter().fold(Self::default(), |parts, (name, part)| {
            parts.with_map(name.as_str(), Self::default().with_part(part))
        });
        entry.with_map("parts", parts)
    }

    /// A field that would be null is left out.
    pub(crate) fn with(mut self, key: &str, value: impl Serialize) -> Self {
        let value = Some(json!(value)).filter(|value| !value.is_null());
        self.0.extend(value.map(|value| (key.to_owned(), Field::Value(value))));
        self
    }

    pub(crate) fn with_map(mut self, key: &str, map: Self) -> Self {
        self.0.push((key.to_owned(), Field::Map(map)));
        self
    }

    fn with_part(self, part: &Part) -> Self {
        let entry = self
            .with("partUUID", part.partition.uuid.map(|uuid| uuid.to_string()))
            .with("partLabel", part.partition.label.as_ref().map(ToString::to_string))
            .with("url", &part.url)
            .with("checksum", part.checksum)
            .with("size", part.size);
        let Some(index) = &part.index else { return entry };
        let link = Self::default().with("url", &index.url).with("checksum", index.checksum);
        entry.with_map("index", link.with("signature", &index.signature))
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, field)| (key, field)))
    }
}
