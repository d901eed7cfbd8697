//! Evaluates gates in the background, so that a slow one holds up no node and no other OSUpgrade.

use std::collections::HashSet;

use jiff::Timestamp;
use kube::Client;
use osupgrade_observe::gate::{ObjectGate, Prometheus};
use osupgrade_planner::snapshot::{
    ClusterSnapshot, GateAnswer, ObjectAnswer, ObjectQuery, PromQuery,
};
use tokio::task::{JoinError, JoinSet};

/// The queries in flight end when this is dropped.
pub(crate) struct Gates {
    client: Client,
    prometheus: Prometheus,
    prometheus_in_flight: HashSet<PromQuery>,
    objects_in_flight: HashSet<ObjectQuery>,
    tasks: JoinSet<Answered>,
}

pub(crate) enum Answered {
    Prometheus(PromQuery, GateAnswer),
    Objects(ObjectQuery, ObjectAnswer),
}

impl Gates {
    pub(crate) fn new(client: Client, prometheus: Prometheus) -> Self {
        let (prometheus_in_flight, objects_in_flight, tasks) = Default::default();
        Self { client, prometheus, prometheus_in_flight, objects_in_flight, tasks }
    }

    /// Does nothing if that query is already in flight.
    pub(crate) fn ask_prometheus(&mut self, query: &PromQuery) {
        if self.prometheus_in_flight.insert(query.clone()) {
            let (client, prometheus) = (self.client.clone(), self.prometheus.clone());
            let query = query.clone();
            self.tasks.spawn(async move {
                let asked = Timestamp::now();
                let passes = prometheus.holds(&client, &query, asked).await;
                Answered::Prometheus(
                    query,
                    GateAnswer { asked, answered: Timestamp::now(), passes },
                )
            });
        }
    }

    /// Does nothing if that query is already in flight, for whatever nodes.
    pub(crate) fn ask_objects(
        &mut self,
        cluster: &ClusterSnapshot,
        query: &ObjectQuery,
        nodes: &[String],
    ) {
        if self.objects_in_flight.insert(query.clone()) {
            let (client, query) = (self.client.clone(), query.clone());
            let gate = ObjectGate::new(cluster, query.clone(), nodes);
            self.tasks.spawn(async move {
                Answered::Objects(query, gate.ask(&client, |error| error.to_string()).await)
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
    pub(crate) async fn next(&mut self) -> Result<Answered, JoinError> {
        match self.tasks.join_next().await {
            Some(ended) => ended,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn store(
        &mut self,
        cluster: &mut ClusterSnapshot,
        ended: Result<Answered, JoinError>,
    ) {
        match ended.unwrap_or_else(|e| std::panic::resume_unwind(e.into_panic())) {
            Answered::Prometheus(query, answer) => {
                self.prometheus_in_flight.remove(&query);
                cluster.gates.insert(query, answer);
            }
            Answered::Objects(query, answer) => {
                self.objects_in_flight.remove(&query);
                cluster.set_object_answer(query, answer);
            }
        }
    }
}
