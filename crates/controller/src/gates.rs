//! Asks Prometheus in the background, so that a slow gate holds up no node and no other OSUpgrade.

use std::collections::HashSet;

use jiff::Timestamp;
use osupgrade_observe::query::Prometheus;
use osupgrade_planner::snapshot::{ClusterSnapshot, GateAnswer, PromQuery};
use tokio::task::{JoinError, JoinSet};

/// The queries in flight end when this is dropped.
pub(crate) struct Gates {
    prometheus: Prometheus,
    in_flight: HashSet<PromQuery>,
    tasks: JoinSet<(PromQuery, GateAnswer)>,
}

impl Gates {
    pub(crate) fn new(prometheus: Prometheus) -> Self {
        Self { prometheus, in_flight: HashSet::new(), tasks: JoinSet::new() }
    }

    /// Does nothing if that query is already in flight.
    pub(crate) fn ask(&mut self, query: &PromQuery) {
        if self.in_flight.insert(query.clone()) {
            let (prometheus, query) = (self.prometheus.clone(), query.clone());
            self.tasks.spawn(async move {
                let asked = Timestamp::now();
                let passes = prometheus.holds(&query, asked).await;
                (query, GateAnswer { asked, answered: Timestamp::now(), passes })
            });
        }
    }

    /// Stores the answers that have come.
    pub(crate) fn catch_up(&mut self, cluster: &mut ClusterSnapshot) {
        while let Some(ended) = self.tasks.try_join_next() {
            self.store(cluster, ended);
        }
    }

    /// Waits for the next answer, and returns what [`Self::store`] takes.
    pub(crate) async fn next(&mut self) -> Result<(PromQuery, GateAnswer), JoinError> {
        match self.tasks.join_next().await {
            Some(ended) => ended,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn store(
        &mut self,
        cluster: &mut ClusterSnapshot,
        ended: Result<(PromQuery, GateAnswer), JoinError>,
    ) {
        let (query, answer) = ended.unwrap_or_else(|e| std::panic::resume_unwind(e.into_panic()));
        self.in_flight.remove(&query);
        cluster.gates.insert(query, answer);
    }
}
