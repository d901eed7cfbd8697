//! `catalog block`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::{Catalog, LookupError, Version};
use serde_json::json;

use super::edit::{self, BY_HAND};
use super::{file, gaps};
use crate::output::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file
    catalog: PathBuf,
    /// The version that no further node may install
    version: Version,
}

pub(super) fn run(Args { catalog: path, version }: &Args, output: Output) -> Result<()> {
    let (verb, catalog) = file::update(path, None, |text| {
        let old = Catalog::parse(text)?;
        match old.check_version(version) {
            Err(LookupError::Blocked { .. }) => return Ok((text.to_owned(), ("already", old))),
            // A mistyped version would seem to be withdrawn, while nodes go on taking the real one.
            Err(error @ LookupError::NoSuchVersion { .. }) => return Err(error.into()),
            _ => {}
        }
        let text = edit::block(text, version).context(BY_HAND)?;
        let new = Catalog::parse(&text).context(BY_HAND)?;
        ensure!(old.blocked().chain([version]).all(|version| new.is_blocked(version)), BY_HAND);
        Ok((text, ("now", new)))
    })?;
    for (channel, _) in catalog.channels().iter().filter(|(_, at)| *at == version) {
        output::warn(format!(
            "channel {channel} is at {version}; its followers wait until it moves"
        ));
    }
    gaps::missing_hops(&catalog).into_iter().for_each(output::warn);
    let data = json!({"blocked": version});
    output.print(&data, format!("{} {verb} blocks {version}", path.display()))
}
