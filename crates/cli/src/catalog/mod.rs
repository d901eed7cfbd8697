//! `catalog`: publishing images. These commands need no cluster.

mod add;
mod as_built;
mod block;
mod check;
mod edit;
mod file;
mod gaps;
mod keys;
mod outline;
mod promote;
mod remove;
mod sign;
mod signature;
mod spelling;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a release to a catalog, with its checksums, sizes and version
    Add(Box<add::Args>),
    /// Print the manifest of an entry, which is the text to sign
    Manifest(sign::EntryArgs),
    /// Put the signature of its manifest into an entry
    Sign(sign::Args),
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
            Self::Add(args) => add::run(&args, output),
            Self::Manifest(args) => sign::print_manifest(&args, output),
            Self::Sign(args) => sign::run(&args, output),
            Self::Promote(args) => promote::run(&args, output),
            Self::Block(args) => block::run(&args, output),
            Self::Remove(args) => remove::run(&args, output),
            Self::Check(args) => check::run(&args, output),
        }
    }
}
