//! `catalog`: publishing images. These commands need no cluster.

mod add;
mod block;
mod check;
mod edit;
mod file;
mod gaps;
mod keys;
mod outline;
mod promote;
mod remove;
mod signature;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add an image file to a catalog, with its checksum, size and version
    Add(Box<add::Args>),
    /// Move a channel to a version
    Promote(promote::Args),
    /// Withdraw a version, so that no further node installs it
    Block(block::Args),
    /// Take a version's images out of a catalog, and list the files that nothing needs any more
    Remove(remove::Args),
    /// Check a catalog before it is published. Exits with 1 if it has an error
    Check(check::Args),
}

impl Command {
    pub(crate) fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Add(args) => add::run(*args, output),
            Self::Promote(args) => promote::run(&args, output),
            Self::Block(args) => block::run(&args, output),
            Self::Remove(args) => remove::run(&args, output),
            Self::Check(args) => check::run(&args, output),
        }
    }
}
