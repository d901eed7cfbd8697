//! Threads that work ahead of the one that gives them their jobs.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

/// Results come back in the order of their jobs. Dropping this waits for the jobs that have begun.
pub(crate) struct Workers<Job, Done> {
    /// They take the jobs in turn.
    lanes: Vec<(Sender<Job>, Receiver<Done>)>,
    threads: Vec<JoinHandle<()>>,
    given: usize,
    taken: usize,
}

impl<Job: Send + 'static, Done: Send + 'static> Workers<Job, Done> {
    pub(crate) fn new(count: usize, work: impl Fn(Job) -> Done + Clone + Send + 'static) -> Self {
        let start = |_| {
            let ((give, jobs), (report, results), work) = (channel(), channel(), work.clone());
            let thread = std::thread::spawn(move || {
                let _ = jobs.into_iter().try_for_each(|job| report.send(work(job)));
            });
            ((give, results), thread)
        };
        let (lanes, threads) = (0..count).map(start).unzip();
        Self { lanes, threads, given: 0, taken: 0 }
    }

    pub(crate) fn give(&mut self, job: Job) {
        // If the thread has panicked, `take` says so.
        let _ = self.lanes[self.given % self.lanes.len()].0.send(job);
        self.given += 1;
    }

    /// How many results are yet to be taken.
    pub(crate) fn pending(&self) -> usize {
        self.given - self.taken
    }

    /// Waits for the oldest job, if there is one.
    pub(crate) fn take(&mut self) -> Option<Done> {
        (self.pending() > 0).then(|| {
            let done = self.lanes[self.taken % self.lanes.len()].1.recv();
            self.taken += 1;
            done.expect("a worker has panicked")
        })
    }
}

impl<Job, Done> Drop for Workers<Job, Done> {
    fn drop(&mut self) {
        self.lanes.clear();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
