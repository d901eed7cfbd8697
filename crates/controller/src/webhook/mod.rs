//! Posts notifications to a webhook, in order and in the background.

mod body;
mod receiver;

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use osupgrade_fetch::Cause;
use osupgrade_planner::status::notifications::Notification;
use osupgrade_service::{CallError, deadline};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::receiver::{InvalidSecret, Receiver};

const QUEUE_LENGTH: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each further attempt. Together they outlast a receiver whose own node is drained.
const PAUSES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(20),
    Duration::from_secs(60),
];
/// The most that a receiver's `Retry-After` can make of a pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// It outlives a term as leader, since the next leader will not find the same news.
#[derive(Clone)]
pub(crate) struct Webhook {
    queue: mpsc::Sender<Notification>,
    failures: Counter,
}

/// None of these has any part of the URL.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read the Secret: {0}")]
    UnreadableSecret(#[from] CallError),
    #[error(transparent)]
    InvalidSecret(#[from] InvalidSecret),
    #[error(transparent)]
    Post(#[from] Cause),
}

impl Webhook {
    /// `secret` names the Secret that has the URL, in the client's default namespace.
    pub(crate) fn start(
        client: Client,
        http: osupgrade_fetch::Client,
        secret: String,
        failures: Counter,
    ) -> Self {
        let (queue, notifications) = mpsc::channel(QUEUE_LENGTH);
        let task = Task { secrets: Api::default_namespaced(client), secret, http };
        tokio::spawn(task.run(notifications, failures.clone()));
        Self { queue, failures }
    }

    /// Never waits: a notification that finds the queue full is dropped.
    pub(crate) fn send(&self, notification: Notification) {
        if let Err(refused) = self.queue.try_send(notification) {
            let upgrade = refused.into_inner().upgrade;
            tracing::warn!(upgrade, "the webhook's queue is full; dropping a notification");
            self.failures.inc();
        }
    }
}

struct Task {
    secrets: Api<Secret>,
    secret: String,
    http: osupgrade_fetch::Client,
}

impl Task {
    async fn run(self, mut notifications: mpsc::Receiver<Notification>, failures: Counter) {
        while let Some(notification) = notifications.recv().await {
            if let Err(error) = self.deliver(&notification).await {
                let (upgrade, secret) = (&notification.upgrade, &self.secret);
                tracing::warn!(upgrade, secret, %error, "cannot notify the webhook; giving up");
                failures.inc();
            }
        }
    }

    async fn deliver(&self, notification: &Notification) -> Result<(), Error> {
        for pause in PAUSES {
            let Err(error) = self.attempt(notification).await else { return Ok(()) };
            let asked = match &error {
                Error::Post(cause) if cause.is_transient() => cause.retry_after(),
                Error::UnreadableSecret(error) if !error.is_not_found() => None,
                _ => return Err(error),
            };
            tracing::info!(%error, "cannot notify the webhook; retrying");
            sleep(asked.unwrap_or_default().clamp(pause, LONGEST_PAUSE)).await;
        }
        self.attempt(notification).await
    }

    /// The Secret is read each time, so that a new URL needs no restart.
    async fn attempt(&self, notification: &Notification) -> Result<(), Error> {
        let receiver = Receiver::from_secret(&deadline(self.secrets.get(&self.secret)).await?)?;
        let body = body::json(notification, receiver.cluster.as_deref());
        let posted = timeout(TIMEOUT, self.http.post_json(&receiver.url, body.to_string())).await;
        Ok(posted.unwrap_or(Err(Cause::Silent(TIMEOUT)))?)
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_planner::status::notifications::Milestone;

    use super::*;

    #[test]
    fn what_does_not_fit_in_the_queue_is_dropped_and_counted() {
        let (queue, waiting) = mpsc::channel(QUEUE_LENGTH);
        let webhook = Webhook { queue, failures: Counter::default() };
        (0..QUEUE_LENGTH + 3).for_each(|_| webhook.send(body::tests::about(Milestone::Halted)));
        assert_eq!((waiting.len(), webhook.failures.get()), (QUEUE_LENGTH, 3));
    }
}
