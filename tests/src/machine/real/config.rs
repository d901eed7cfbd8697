//! The configuration of a real node's containerd, CNI and kubelet.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{API_SERVICE_ADDRESS, NODE_ADDRESS};
use crate::dist::archive::File;
use crate::dist::oci;
use crate::tools::Debian;

pub(super) fn write(state: &Path, tools: &Debian) -> Result<()> {
    let (here, plugins) = (state.display(), tools.path("usr/lib/cni"));
    let containerd = format!(
        r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "{here}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ conf_dir = "{here}/cni", bin_dir = {plugins:?} }}
"#
    );
    fs::write(state.join("containerd.toml"), containerd)?;

    let routes = [NODE_ADDRESS, API_SERVICE_ADDRESS].map(|to| json!({"dst": format!("{to}/32")}));
    let addresses = json!({"type": "host-local", "subnet": "10.98.0.0/24", "routes": routes});
    let plugin = json!({"type": "ptp", "ipam": addresses});
    let network = json!({"cniVersion": "0.3.1", "name": "pods", "plugins": [plugin]});
    fs::create_dir(state.join("cni"))?;
    fs::write(state.join("cni/pods.conflist"), network.to_string())?;

    let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS,
        "authentication": {"x509": {"clientCAFile": state.join("ca.crt")}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "resolvConf": "",
        "volumePluginDir": state.join("flex"),
        // The machine is not the kubelet's own: it must change nothing there, and mind nothing.
        "protectKernelDefaults": true,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "maxOpenFiles": open_files,
        "failCgroupV1": false,
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"},
    });
    fs::write(state.join("kubelet.json"), kubelet.to_string())?;

    let mut pause = oci::Image::new("localhost/pause", "1");
    let busybox = [File::program("busybox", &super::busybox(tools))?];
    pause.add_platform("amd64", &busybox, &["/busybox", "sleep", "inf"], "65535:65535")?;
    fs::create_dir(state.join("import"))?;
    Ok(fs::write(state.join("import/pause.tar"), pause.archive()?)?)
}
