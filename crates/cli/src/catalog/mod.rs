//! `catalog`: publishing images. These commands need no cluster.

mod add;
mod block;
mod check;
mod edit;
mod file;
mod gaps;
mod outline;
mod promote;
mod remove;
mod signature;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use osupgrade_image::{SetupError, TrustedKeys};

pub(crate) use self::add::variant_field;
use crate::files;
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

#[derive(clap::Args)]
struct Keys {
    /// Demand a signature by this public key, as an agent that trusts it would; can be repeated
    #[arg(long = "key", value_name = "FILE")]
    paths: Vec<PathBuf>,
}

impl Keys {
    fn load(&self) -> Result<TrustedKeys> {
        let texts: Vec<_> =
            self.paths.iter().map(|p| files::read_text(p)).collect::<Result<_>>()?;
        TrustedKeys::parse(&texts).map_err(|error| match error {
            SetupError::Key(index) => {
                anyhow!("{} is not an ECDSA P-256 public key in PEM", self.paths[index].display())
            }
            error => error.into(),
        })
    }
}
