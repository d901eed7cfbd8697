//! Runs one job at a time in the background.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::MaybeDone};
use osupgrade_api::Phase;
use osupgrade_image::{self as image, Progress, SharedIndexes};
use osupgrade_service::Backoff;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{metrics::Metrics, urls::ImageUrls};
use crate::{
    decide::{Activity, Job, JobResult, Memory, Task},
    host::{ActionError, System, blocking},
};

/// How often the byte count in the status changes. Each change is a write to the API server.
const BYTES_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Jobs {
    running: Option<Running>,
    backoff: Backoff,
    urls: ImageUrls,
    indexes: SharedIndexes,
    metrics: Metrics,
}

struct Running {
    task: MaybeDone<JoinHandle<Result<(), ActionError>>>,
    cancel: CancellationToken,
    progress: watch::Receiver<Progress>,
    /// The progress that the metrics have counted.
    counted: Progress,
    /// When the progress was last passed on to the status.
    shown: Instant,
}

/// How a job ended. One that was cancelled has no result.
pub(super) struct Ended(Option<Result<(), ActionError>>);

impl Jobs {
    pub(super) fn new(urls: ImageUrls, indexes: SharedIndexes, metrics: Metrics) -> Self {
        Self { running: None, backoff: Backoff::new(image::RETRY_DELAYS), urls, indexes, metrics }
    }

    pub(super) fn start(
        &mut self,
        system: Arc<System>,
        job: Job,
        peers: Vec<SocketAddr>,
        memory: &mut Memory,
    ) {
        let (sender, progress) = watch::channel(Progress::default());
        let cancel = CancellationToken::new();
        let (urls, indexes) = (self.urls.clone(), self.indexes.clone());
        let work = run(system, urls, peers, indexes, job.task.clone(), sender, cancel.clone());
        let task = MaybeDone::Future(tokio::spawn(work));
        let (counted, shown) = (Progress::default(), Instant::now());
        self.running = Some(Running { task, cancel, progress, counted, shown });
        memory.running = Some((job, Activity::default()));
    }

    pub(super) fn cancel(&self) {
        self.running.iter().for_each(|running| running.cancel.cancel());
    }

    /// Cancels the job, and waits until it writes no more.
    pub(super) async fn stop(&mut self) {
        self.cancel();
        if let Some(running) = self.running.take() {
            running.task.await;
        }
    }

    /// Waits until the job ends or enters another phase.
    pub(super) async fn changed(&mut self) {
        let Some(Running { task, progress, counted, .. }) = &mut self.running else {
            return std::future::pending().await;
        };
        let next_phase =
            async { progress.wait_for(|now| now.phase != counted.phase).await.is_ok() };
        tokio::select! {
            () = task => {}
            true = next_phase => {}
        }
    }

    /// Notes how far the job is, and says if it has ended.
    pub(super) fn collect(&mut self, memory: &mut Memory) -> Option<Ended> {
        let (running, (_, activity)) = (self.running.as_mut()?, memory.running.as_mut()?);
        let ended = (&mut running.task).now_or_never().is_some();
        let progress = running.progress.borrow().clone();
        self.metrics.count(&running.counted, &progress);
        let latest = activity_of(&progress);
        if latest.phase != activity.phase || running.shown.elapsed() >= BYTES_INTERVAL {
            *activity = latest.measured_against(activity, running.shown.elapsed());
            running.shown = Instant::now();
        }
        running.counted = progress;
        if !ended {
            return None;
        }

        let Running { mut task, cancel, .. } = self.running.take()?;
        let result = std::pin::Pin::new(&mut task).take_output()?;
        let result = result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        Some(Ended((!cancel.is_cancelled()).then_some(result)))
    }

    /// Remembers the result of a job that has ended.
    pub(super) fn conclude(&mut self, ended: Ended, memory: &mut Memory, uptime: Duration) {
        match ended.0 {
            None => memory.running = None,
            Some(Err(ActionError::Transient(failure))) => {
                memory.finish_job(JobResult::Retry(failure, uptime + self.backoff.next_delay()));
                return;
            }
            Some(Err(ActionError::Throttled(failure, wait))) => {
                let wait = wait + self.backoff.next_delay();
                memory.finish_job(JobResult::Retry(failure, uptime + wait));
                return;
            }
            Some(Err(ActionError::Permanent(failure))) => {
                memory.finish_job(JobResult::Failed(failure))
            }
            Some(Ok(())) => memory.finish_job(JobResult::Done),
        }
        self.backoff.reset();
    }
}

async fn run(
    system: Arc<System>,
    urls: ImageUrls,
    peers: Vec<SocketAddr>,
    indexes: SharedIndexes,
    task: Task,
    progress: watch::Sender<Progress>,
    cancel: CancellationToken,
) -> Result<(), ActionError> {
    match task {
        Task::Probe(target) => {
            let probe = |release| async move { system.probe(&release).await };
            let probed = cancel.run_until_cancelled(urls.with_release(&target, probe)).await;
            probed.unwrap_or(Err(image::Error::Cancelled.into()))
        }
        Task::Stage(target) => {
            let stager = system.stager()?.with_peers(peers, indexes);
            let stage =
                |release| async move { system.stage(&stager, &release, &progress, &cancel).await };
            urls.with_release(&target, stage).await.map(drop)
        }
        Task::Verify(record) => system.verify(&record, &progress, &cancel).await,
        Task::CheckSwitch(version) => blocking(move || system.check_switch(&version)).await,
    }
}

fn activity_of(progress: &Progress) -> Activity {
    let phase = match progress.phase {
        _ if Progress { part: None, ..progress.clone() } == Progress::default() => {
            return Activity::default();
        }
        image::Phase::Downloading => Phase::Downloading,
        image::Phase::Writing => Phase::Writing,
        image::Phase::Verifying => Phase::Verifying,
    };
    let (done, total) = progress.step();
    Activity {
        phase,
        part: progress.part.clone(),
        done,
        total,
        reusing: progress.reusing,
        retrying: progress.retrying.clone(),
        rate: None,
    }
}
