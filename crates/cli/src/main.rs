//! `kubectl osupgrade`: starts, watches and steers rollouts, and publishes images.

mod catalog;
mod cluster;
mod completion;
mod connection;
mod edit;
mod entry;
mod files;
mod handover;
mod history;
mod image;
mod interrupts;
mod output;
mod plan;
mod redact;
mod rollback;
mod selector;
mod start;
mod status;
mod table;
mod urgent;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::edit::Edit;
use crate::output::Output;

/// Upgrades the operating system of a cluster's nodes
#[derive(Parser)]
#[command(name = "kubectl-osupgrade", bin_name = "kubectl osupgrade", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Roll a version out: create an OSUpgrade, or give one a new target
    Start(start::Args),
    /// Show how far each group and node has come, and what it waits for
    Status(status::Args),
    /// Show what a rollout would do, and what would hold it up, without changing anything
    Plan(plan::Args),
    /// Start nothing new, and put nodes that have not begun to reboot back in service
    Pause(Edit),
    /// Go on after a pause
    Resume(Edit),
    /// Try failed, rejected and timed-out nodes again
    Retry(Edit),
    /// Let a group that needs approval reboot into the target
    Approve {
        #[command(flatten)]
        edit: Edit,
        /// The group [default: the first that has no approval]
        #[arg(short, long)]
        group: Option<String>,
    },
    /// Take each node that the rollout moved back to what it ran before
    Rollback(rollback::Args),
    /// List the versions that were rolled out
    History(history::Args),
    /// Prepare an image for delta downloads
    #[command(subcommand)]
    Image(image::Command),
    /// Edit a catalog file, and check it
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// Print the script that completes `kubectl-osupgrade` in a shell
    Completion { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    #[allow(deprecated, reason = "ring is the one TLS provider of the whole tree")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    if completion::answer_kubectl() {
        return ExitCode::SUCCESS;
    }
    match run(parse_arguments()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// clap quotes the argument that it refuses, which may be a URL with a password.
fn parse_arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        let message = error.to_string();
        let redacted = redact::text(&message);
        if !error.use_stderr() || redacted == message {
            error.exit();
        }
        eprint!("{redacted}");
        std::process::exit(error.exit_code())
    })
}

async fn run(Cli { command, connection, output }: Cli) -> Result<()> {
    let cluster = Cluster::connect(&connection);
    match command {
        Command::Start(args) => start::run(&cluster.await?, args, output).await,
        Command::Status(args) => status::run(&cluster.await?, args, output).await,
        Command::Plan(args) => {
            plan::run(&Cluster::connect_without_watches(&connection).await?, args, output).await
        }
        Command::Pause(edit) => edit.apply(&cluster.await?, output, edit::pause).await,
        Command::Resume(edit) => edit.apply(&cluster.await?, output, edit::resume).await,
        Command::Retry(edit) => edit.apply(&cluster.await?, output, edit::retry).await,
        Command::Approve { edit, group } => {
            let approve = |upgrade: &_| edit::approve(upgrade, group.as_deref());
            edit.apply(&cluster.await?, output, approve).await
        }
        Command::Rollback(args) => rollback::run(&cluster.await?, args, output).await,
        Command::History(args) => history::run(&cluster.await?, args, output).await,
        Command::Image(command) => command.run(output),
        Command::Catalog(command) => command.run(output),
        Command::Completion { shell } => {
            completion::print_script(shell);
            Ok(())
        }
    }
}
