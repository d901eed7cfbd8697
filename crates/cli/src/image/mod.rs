//! `image`: preparing image files. These commands need no cluster.

mod bar;
mod bundle;
mod decoded;
mod identity;
mod inspect;
mod pack;
mod release;
mod root;
mod sparse;
mod squashfs;

use anyhow::Result;

pub(crate) use self::pack::{directory_url, pack};
pub(crate) use self::release::{ReleaseArgs, ReleaseFiles};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a release with its indexes and patches, and print its catalog entry
    Pack(pack::Args),
}

impl Command {
    pub(crate) fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Pack(args) => pack::run(&args, output),
        }
    }
}
