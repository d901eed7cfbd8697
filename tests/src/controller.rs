//! The shipped controller, as a process.

use std::ffi::OsStr;
use std::sync::Arc;

use serde_json::json;

use crate::cluster::Account;
use crate::daemon::{Daemon, Launch};
use crate::{ApiProxy, Bed};

#[must_use = "a controller does nothing until it is started"]
pub struct ControllerBuilder<'a> {
    bed: &'a Bed,
    launch: Launch,
    server: Option<String>,
    as_admin: bool,
}

impl<'a> ControllerBuilder<'a> {
    pub(crate) fn new(bed: &'a Bed) -> Self {
        Self { bed, launch: Launch::default(), server: None, as_admin: false }
    }

    /// More flags. Without a `--lease-duration`, a successor waits for the default one to run out.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.launch.args.extend(args.iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launch.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn via(self, proxy: &ApiProxy) -> Self {
        Self { server: Some(proxy.url().to_owned()), ..self }
    }

    /// Runs as an administrator, for a cluster that lacks the chart's accounts.
    pub fn as_admin(self) -> Self {
        Self { as_admin: true, ..self }
    }

    /// Starts one replica, and does not wait for it. It runs until the bed is dropped.
    pub async fn start(self) -> Arc<Daemon> {
        let Self { bed, mut launch, server, as_admin } = self;
        let directory = bed.new_directory("controller");
        let mut kubeconfig = bed.cluster().kubeconfig();
        if !as_admin {
            let token = Account::Controller.token(&bed.client(), None).await;
            let user = json!({"token": token.expect("the controller's token")});
            let text = bed.cluster().endpoint(server.as_deref()).kubeconfig(&user);
            kubeconfig = directory.join("kubeconfig");
            std::fs::write(&kubeconfig, text).expect("the scratch directory is writable");
        }
        launch.program = bed.binary("osupgrade-controller").await;
        launch.env.push(("KUBECONFIG".into(), kubeconfig.into()));
        let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let controller = bed.adopt(Daemon::new(name, launch, directory.join("log")));
        controller.start();
        controller
    }
}
