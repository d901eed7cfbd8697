//! Runs steps side by side, and keeps the result and the time of each. A failure stops no other step.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use osupgrade_testbed::tools::repository;

pub(super) struct Step {
    name: String,
    work: Work,
}

enum Work {
    /// Its output goes to a log, which is printed when it ends, so that steps do not interleave.
    Command(Box<Command>),
    Function(fn() -> Result<()>),
}

impl Step {
    pub(super) fn command(name: &str, command: Command) -> Self {
        Self { name: name.to_owned(), work: Work::Command(Box::new(command)) }
    }

    pub(super) fn function(name: &str, function: fn() -> Result<()>) -> Self {
        Self { name: name.to_owned(), work: Work::Function(function) }
    }

    pub(super) fn name(&self) -> String {
        self.name.clone()
    }
}

struct StepResult {
    name: String,
    passed: bool,
    took: Duration,
}

pub(super) struct Runner {
    started: Instant,
    logs: PathBuf,
    results: Mutex<Vec<StepResult>>,
}

impl Runner {
    pub(super) fn start() -> Result<Self> {
        let logs = repository().join("target/test-logs");
        fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
        println!("Each step writes its log to {} as it runs.", logs.display());
        Ok(Self { started: Instant::now(), logs, results: Mutex::default() })
    }

    /// Starts the steps in their order, with up to `at_once` running, and waits for all of them.
    pub(super) fn run(&self, steps: Vec<Step>, at_once: usize) {
        let queue = Mutex::new(steps.into_iter());
        let next = || queue.lock().expect("no panic under the lock").next();
        std::thread::scope(|scope| {
            for _ in 0..at_once {
                scope.spawn(|| {
                    while let Some(Step { name, work }) = next() {
                        self.time(&name, || match work {
                            Work::Command(command) => self.run_logged(&name, *command),
                            Work::Function(function) => function(),
                        });
                    }
                });
            }
        });
    }

    /// Runs one step on this thread. Returns its value if it passed.
    pub(super) fn time<T>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        println!("==> {name}: started at {}", minutes(self.started.elapsed()));
        let started = Instant::now();
        let outcome = work();
        let took = started.elapsed();
        match &outcome {
            Ok(_) => println!("==> {name}: ok in {}", minutes(took)),
            Err(error) => println!("==> {name}: FAILED in {}: {error:#}", minutes(took)),
        }
        let result = StepResult { name: name.to_owned(), passed: outcome.is_ok(), took };
        self.results.lock().expect("no panic under the lock").push(result);
        outcome.ok()
    }

    fn run_logged(&self, name: &str, mut command: Command) -> Result<()> {
        let path = self.logs.join(format!("{name}.log"));
        let log = File::create(&path)?;
        let status = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).status();
        let status = status.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        print!("==> {name}: output\n{}", String::from_utf8_lossy(&fs::read(&path)?));
        ensure!(status.success(), "{status}");
        Ok(())
    }

    /// Prints the result of every step so far, and the time since the start.
    pub(super) fn summarize(&self, what: &str) {
        println!();
        for result in self.results.lock().expect("no panic under the lock").iter() {
            let verdict = if result.passed { "ok" } else { "FAILED" };
            println!("{:<24} {verdict:<6} {:>8}", result.name, minutes(result.took));
        }
        println!("==> {what} took {}\n", minutes(self.started.elapsed()));
    }

    /// Prints the summary, and fails if any step did.
    pub(super) fn finish(self) -> Result<()> {
        self.summarize("the whole run");
        let results = self.results.into_inner().expect("no panic under the lock");
        let failed = Vec::from_iter(results.into_iter().filter(|r| !r.passed).map(|r| r.name));
        ensure!(
            failed.is_empty(),
            "these steps failed: {}. `cargo xtask test STEP` runs a lint or a batch of tests alone",
            failed.join(", ")
        );
        println!("All checks passed.");
        Ok(())
    }
}

fn minutes(duration: Duration) -> String {
    format!("{}m{:02}s", duration.as_secs() / 60, duration.as_secs() % 60)
}
