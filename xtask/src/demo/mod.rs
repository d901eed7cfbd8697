//! The demo: one upgrade that works and one that is rolled back, driven through kubectl alone.

pub(crate) mod cluster;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use osupgrade_testbed::tools;

use cluster::{BAD, Cluster, GOOD, OLD, PROBLEM};

fn manifest() -> String {
    format!(
        "\
apiVersion: osupgrade.dev/v1alpha1
kind: OSUpgrade
metadata:
  name: fleet
spec:
  desiredVersion: {GOOD}
  catalog:
    configMapRef: {{name: images}}
  rollout:
    maxUnavailable: 2
    onFailure: Rollback
    groups:
      - name: canary
        nodeSelector:
          matchLabels: {{canary: \"true\"}}
        soak: 3s
        checks:
          - name: kernel
            object: {{apiVersion: v1, kind: Node, selector: {{matchLabels: {{canary: \"true\"}}}}}}
            expression: object.status.conditions.all(c, c.type != '{PROBLEM}' || c.status != 'True')
            for: 2s
"
    )
}

pub(crate) fn run(keep: bool) -> Result<()> {
    heading("Building osupgrade, and fetching Kubernetes if this is the first run");
    let binaries = crate::debug_binaries()?;
    // Here, and not in the cluster's process, the user sees the downloads and Ctrl-C stops them.
    tools::ETCD.path("etcd")?;
    tools::KUBERNETES.path("kube-apiserver")?;
    tools::HELM.path("helm")?;
    tools::E2FSPROGS.path("mke2fs")?;
    let kubectl = tools::KUBECTL.path("kubectl")?;

    heading(&format!("Starting a real control plane, and five simulated nodes that run {OLD}"));
    let mut cluster = Cluster::start(&binaries)?;
    let user = User { kubectl, binaries, kubeconfig: cluster.kubeconfig.clone() };
    user.show("get osnodes")?;

    heading(&format!("Upgrading to {GOOD}: one canary, then two nodes at a time"));
    let file = cluster.kubeconfig.with_file_name("fleet.yaml");
    std::fs::write(&file, manifest())?;
    println!("$ cat fleet.yaml\n{}", manifest());
    user.show("apply -f fleet.yaml")?;
    user.watch_until("Completed")?;

    heading(&format!("Upgrading to {BAD}, which boots, and then gives its node a {PROBLEM}"));
    let served_before = cluster.bytes_served()?;
    user.show(&format!(
        r#"patch osupgrade fleet --type=merge -p {{"spec":{{"desiredVersion":"{BAD}"}}}}"#
    ))?;
    user.watch_until("Halted")?;

    let downloaded = cluster.bytes_served()? - served_before;
    heading(&format!("The canary is back on {GOOD}, with {downloaded} bytes of it downloaded"));
    user.show("get osnodes")?;
    user.show("osupgrade history")?;

    if keep {
        heading("The cluster is still running");
        let (kubeconfig, path) = (user.kubeconfig.display(), user.path());
        println!("Use it:  export KUBECONFIG={kubeconfig} PATH={path}:$PATH");
        println!("End it:  kill {}", cluster.detach()?);
    }
    Ok(())
}

/// Someone at a terminal with kubectl and its plugin.
struct User {
    kubectl: PathBuf,
    binaries: PathBuf,
    kubeconfig: PathBuf,
}

impl User {
    fn path(&self) -> String {
        format!("{}:{}", self.kubectl.with_file_name("").display(), self.binaries.display())
    }

    fn kubectl(&self, args: &str) -> Command {
        let directory = self.kubeconfig.with_file_name("");
        let mut command = Command::new(&self.kubectl);
        command.env("PATH", self.path()).env("KUBECONFIG", &self.kubeconfig);
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        command.env("KUBECACHEDIR", directory.join("kubectl-cache"));
        command.current_dir(directory).args(args.split(' '));
        command
    }

    fn show(&self, args: &str) -> Result<()> {
        let quote = |arg: &str| if arg.contains('"') { format!("'{arg}'") } else { arg.to_owned() };
        let typed: Vec<_> = args.split(' ').map(quote).collect();
        println!("$ kubectl {}\n{}", typed.join(" "), tools::run(&mut self.kubectl(args))?);
        Ok(())
    }

    /// Shows the rollout live until it ends, which it has to do in the `expected` phase.
    fn watch_until(&self, expected: &str) -> Result<()> {
        const VIEW: &str = "osupgrade status fleet --watch";
        println!("$ kubectl {VIEW}");
        // It exits with an error when the rollout halts.
        self.kubectl(VIEW).status()?;
        println!();
        let phase =
            tools::run(&mut self.kubectl("get osupgrade fleet -o jsonpath={.status.phase}"))?;
        ensure!(phase == expected, "the rollout should be {expected}, but is {phase}");
        Ok(())
    }
}

fn heading(text: &str) {
    let (bold, plain) =
        if std::io::stdout().is_terminal() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    println!("{bold}==> {text}{plain}\n");
}
