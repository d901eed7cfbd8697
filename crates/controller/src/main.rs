use clap::Parser;
use osupgrade_controller::{Options, run};

#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    osupgrade_service::init(options.service.log_format);
    run(options).await
}
