//! The `osupgrade-agent` program.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::{Parser, Subcommand, builder::NonEmptyStringValueParser};
use osupgrade_agent::{DEFAULT_CONFIG, commands, daemon};
use osupgrade_service::{Flags, LogFormat, allocator};

/// Time for a write of the bootloader's variables to end. A hung command is not waited for.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Upgrades this machine's OS: writes the idle slot, boots it on trial, and keeps it or goes back.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The configuration. etc/osupgrade/agent.yaml under its hostRoot is read on top
    #[arg(long, global = true, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Carry out this node's upgrades, as the cluster asks for them
    // The agent's pod is on the host's network, and its metrics tell the OS version.
    #[command(mut_arg("listen", |listen| listen.default_value("127.0.0.1:8080")))]
    Run {
        /// The name of this machine's Node
        #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        node_name: String,

        #[command(flatten)]
        flags: Flags,
    },
    /// Ask a running agent for /healthz or /readyz. The chart's probes use it in a pod network
    #[command(hide = true)]
    Probe { address: std::net::SocketAddr, path: String },
    /// Show the version, the slots, what boots next and how the last trial went
    Status,
    /// Check that this host can be upgraded, and say what to fix
    Doctor,
    /// Mark an ordinary boot good; on a trial, go back unless it is confirmed in time
    Guard,
    /// Keep the slot that is running on trial
    Confirm {
        /// Also clear the hazard NoFallback, because the boot script now spends a trial's try
        #[arg(long)]
        fallback_fixed: bool,
    },
    /// Reboot into the other slot, if it is known to be good
    Rollback,
    /// Write a release to the idle slot and verify it, without making it bootable
    Write(Box<commands::Wanted>),
    /// Reboot into what `write` has staged, on trial
    Try,
}

fn main() -> ExitCode {
    // An agent that has staged an image would otherwise hold tens of MiB until its reboot.
    allocator::give_back_large_buffers();
    allocator::limit_heaps(2);
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { config, command }: Cli) -> anyhow::Result<()> {
    osupgrade_service::init(match &command {
        Command::Run { flags, .. } => flags.log_format,
        _ => LogFormat::Text,
    });
    match command {
        Command::Run { node_name, flags } => Ok(block_on(daemon::run(node_name, config, &flags))??),
        Command::Probe { address, path } => Ok(osupgrade_service::probe(address, &path)?),
        Command::Status => commands::status(&config),
        Command::Doctor => commands::doctor(&config),
        Command::Guard => commands::guard(&config),
        Command::Confirm { fallback_fixed } => commands::confirm(&config, fallback_fixed),
        Command::Rollback => commands::rollback(&config),
        Command::Write(wanted) => block_on(commands::write(&config, *wanted))?,
        Command::Try => block_on(commands::try_staged(&config))?,
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    // Two threads on any machine: decoding and writing have their own.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(EXIT_GRACE);
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_listens_on_loopback_unless_told_otherwise() {
        let cli = Cli::parse_from(["osupgrade-agent", "run", "--node-name", "edge-1"]);
        let Command::Run { flags, .. } = cli.command else { panic!("another command was parsed") };
        assert_eq!(flags.listen.to_string(), "127.0.0.1:8080");
    }
}
