//! `catalog promote`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use osupgrade_catalog::{Catalog, Version};
use serde_json::json;

use super::edit::{self, BY_HAND};
use super::{file, gaps};
use crate::output::{self, Output, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file
    catalog: PathBuf,
    /// The channel, such as stable; it is created if need be
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    channel: String,
    /// The version that its followers should run
    version: Version,
}

pub(super) fn run(Args { catalog: path, channel, version }: &Args, output: Output) -> Result<()> {
    let (from, catalog) = file::update(path, None, |text| {
        let old = Catalog::parse(text)?;
        old.check_version(version)?;
        let from = old.channel(channel).ok().cloned();
        if from.as_ref() == Some(version) {
            return Ok((text.to_owned(), (from, old)));
        }
        let text = edit::set_channel(text, channel, version).context(BY_HAND)?;
        let new = Catalog::parse(&text).context(BY_HAND)?;
        let mut expected = old.channels().clone();
        expected.insert(channel.clone(), version.clone());
        ensure!(*new.channels() == expected, BY_HAND);
        Ok((text, (from, new)))
    })?;
    gaps::lost_platforms(&catalog, channel).into_iter().for_each(output::warn);
    let what = match &from {
        None => format!("has the new channel {channel}, at {version}"),
        Some(from) if from == version => format!("already has {channel} at {version}"),
        Some(from) => format!("now has {channel} at {version}, in place of {from}"),
    };
    let data = json!({"channel": channel, "from": from, "to": version});
    output.print(&data, printable(format!("{} {what}", path.display())))
}
