//! Prints the address of the conda-forge channel, as conda's own libraries know it.

use rattler_conda_types::{Channel, ChannelConfig, ParseChannelError};

fn main() -> Result<(), ParseChannelError> {
    let config = ChannelConfig::default_with_root_dir("/".into());
    println!("{}", Channel::from_str("conda-forge", &config)?.base_url);
    Ok(())
}
