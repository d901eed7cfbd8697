//! `status`: a rollout at a glance, once or as it goes.

mod nodes;
mod screen;
mod view;
mod watch;

use anyhow::Result;

pub(crate) use self::watch::{Watch, watch};
use crate::cluster::{Cluster, Which};
use crate::output::Output;
use crate::redact;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Keep watching. Exits with 0 once the rollout has completed, and with 1 if it halts
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    options: Watch,
}

pub(crate) async fn run(cluster: &Cluster, args: Args, output: Output) -> Result<()> {
    let upgrade = cluster.upgrade(&args.which).await?;
    if args.watch {
        return watch(cluster, upgrade, &args.options, output).await;
    }
    let rows = nodes::rows(&upgrade, &cluster.progresses(&upgrade).await?);
    output.print(&redact::upgrade(&upgrade), view::page(&upgrade, &rows, args.options.all))
}
