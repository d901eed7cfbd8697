use clap::Parser;
use osupgrade_controller::{Options, run};
use osupgrade_service::allocator;

fn main() -> anyhow::Result<()> {
    // A rollout replaces each cached object many times, from whichever thread has read the new copy.
    // With a heap for each thread, every heap would grow to hold much of the cache.
    allocator::limit_heaps(1);
    let options = Options::parse();
    osupgrade_service::init(options.service.log_format);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(run(options))
}
