//! Rollouts under seeded faults, on a real API server, judged by an observer of all that etcd stored.
//!
//! A seed fixes the sequence of faults, but not where in the rollout each one lands.
//! `CHAOS_SEEDS=40..42` chooses the seeds of the short run.

mod hooks;
mod observer;
mod storm;
mod verdict;

use std::ops::Range;

use storm::Arena;

async fn run(seeds: Range<u64>) {
    let mut arena = Arena::build().await;
    for seed in seeds {
        let outcome = arena.weather(seed).await;
        println!("seed {seed}: {outcome}");
    }
}

#[tokio::test]
async fn no_invariant_breaks_for_a_few_seeds() {
    let seeds = std::env::var("CHAOS_SEEDS").unwrap_or("0..3".into());
    let (from, to) = seeds.split_once("..").expect("CHAOS_SEEDS is a range, such as 40..42");
    run(from.parse().unwrap()..to.parse().unwrap()).await;
}

#[test]
#[ignore = "takes half an hour; cargo xtask test --all runs it"]
fn no_invariant_breaks_for_a_hundred_seeds() {
    // A run mostly waits for backoffs, so several go side by side.
    std::thread::scope(|scope| {
        for first in (0..100).step_by(20) {
            scope.spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.unwrap().block_on(run(first..first + 20));
            });
        }
    });
}
