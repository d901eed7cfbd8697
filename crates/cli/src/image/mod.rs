//! `image`: preparing image files. These commands need no cluster.

pub(crate) mod bundle;
mod identity;
mod inspect;
mod pack;
mod root;
mod sparse;
mod squashfs;

use anyhow::Result;

pub(crate) use self::identity::{IdentityArgs, variant_field};
pub(crate) use self::inspect::inspect;
pub(crate) use self::pack::{directory_url, pack};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write an image with its index and patches, and print its catalog entry
    Pack(pack::Args),
}

impl Command {
    pub(crate) fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Pack(args) => pack::run(&args, output),
        }
    }
}
