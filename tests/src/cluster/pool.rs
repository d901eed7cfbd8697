//! Control planes are slow to start and quick to wipe, so the tests of one process take turns.

use std::ops::Deref;
use std::sync::Mutex;

use anyhow::Result;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Cluster, Setup};

/// The most control planes in use at once, however many threads run tests. Each takes 600 MiB.
static IN_USE: Semaphore = Semaphore::const_new(6);
static IDLE: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());

/// One test's turn on a control plane.
pub(crate) struct Turn {
    cluster: Option<Cluster>,
    shared: bool,
    _permit: SemaphorePermit<'static>,
}

impl Turn {
    pub(crate) async fn shared() -> Result<Self> {
        let _permit = IN_USE.acquire().await?;
        let idle = IDLE.lock().expect("no panic under the lock").pop();
        let cluster = match idle {
            Some(cluster) if cluster.wipe().await.is_ok() => cluster,
            _ => Cluster::start(Setup::Simulated).await?,
        };
        Ok(Self { cluster: Some(cluster), shared: true, _permit })
    }

    pub(crate) async fn private(setup: Setup) -> Result<Self> {
        let _permit = IN_USE.acquire().await?;
        Ok(Self { cluster: Some(Cluster::start(setup).await?), shared: false, _permit })
    }
}

impl Deref for Turn {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster.as_ref().expect("only drop takes the cluster")
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.shared {
            IDLE.lock().expect("no panic under the lock").extend(self.cluster.take());
        }
    }
}
