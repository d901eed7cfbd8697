//! `--key`: the public keys that signatures are checked against.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use osupgrade_image::{KEY_KINDS, SetupError, TrustedKeys};

use crate::files;

#[derive(clap::Args)]
pub(super) struct Keys {
    /// Demand a signature by this public key, as an agent that trusts it would; can be repeated
    #[arg(long = "key", value_name = "FILE")]
    paths: Vec<PathBuf>,
}

impl Keys {
    pub(super) fn load(&self) -> Result<TrustedKeys> {
        let texts: Vec<_> =
            self.paths.iter().map(|p| files::read_text(p)).collect::<Result<_>>()?;
        TrustedKeys::parse(&texts).map_err(|error| match error {
            SetupError::Key(index) => {
                anyhow!("{} is not {KEY_KINDS}", self.paths[index].display())
            }
            error => error.into(),
        })
    }
}
