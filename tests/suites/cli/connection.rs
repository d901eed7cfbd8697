//! The plugin finds and treats the cluster as kubectl does. Real kubectl is asked the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use osupgrade_api::OSUpgrade;
use osupgrade_testbed::process::{Port, Task};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

async fn bed_with_upgrade() -> Bed {
    let bed = Bed::new().await;
    bed.upgrade("fleet", &bed.publish("v2"), json!({})).await;
    bed
}

/// Reads the OSUpgrade with kubectl and then with the plugin, in the same environment.
async fn both(bed: &Bed, environment: &[(&str, &str)], flags: &str) -> [Output; 2] {
    let read = async |program: &Path, args: &str| {
        let mut command = bed.command(program);
        command.env_remove("NO_PROXY").env_remove("no_proxy").envs(environment.iter().copied());
        run(command, bed.directory(), format!("{args} {flags}").trim()).await
    };
    let plugin = bed.binary("kubectl-osupgrade").await;
    [
        read(&tools::KUBECTL.path("kubectl").unwrap(), "get osupgrade fleet").await,
        read(&plugin, "status fleet").await,
    ]
}

/// Writes the bed's kubeconfig with one field of its cluster set, and returns the file's name.
fn kubeconfig_with(bed: &Bed, field: &str, value: String) -> &'static str {
    let text = std::fs::read_to_string(bed.cluster().kubeconfig()).unwrap();
    let mut kubeconfig: Value = serde_json::from_str(&text).unwrap();
    kubeconfig["clusters"][0]["cluster"][field] = value.into();
    std::fs::write(bed.directory().join("edited"), kubeconfig.to_string()).unwrap();
    "edited"
}

#[tokio::test]
async fn a_missing_or_contextless_file_in_kubeconfig_is_skipped() {
    let bed = bed_with_upgrade().await;
    std::fs::write(
        bed.directory().join("blank"),
        "apiVersion: v1\nkind: Config\ncurrent-context: ''",
    )
    .unwrap();
    let list = format!("missing::blank:{}", bed.cluster().kubeconfig().display());

    for output in both(&bed, &[("KUBECONFIG", &list)], "").await {
        assert_says(&output.success(), "fleet");
    }
}

#[tokio::test]
async fn https_proxy_is_not_used_for_a_server_on_loopback() {
    let bed = bed_with_upgrade().await;
    let closed = Port::reserve();

    for output in both(&bed, &[("HTTPS_PROXY", &format!("http://{}", closed.address()))], "").await
    {
        assert_says(&output.success(), "fleet");
    }
}

/// One connection of a SOCKS5 proxy (RFC 1928) that leads only to the given port of loopback.
async fn serve_socks(mut client: TcpStream, port: u16) -> std::io::Result<()> {
    let [_version, methods] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[5, 0]).await?;
    let mut request = [0; 10];
    client.read_exact(&mut request).await?;
    assert_eq!(request[..], [&[5, 1, 0, 1, 127, 0, 0, 1][..], &port.to_be_bytes()].concat());
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

#[tokio::test]
async fn a_socks5_proxy_url_is_used_whatever_no_proxy_says() {
    let bed = bed_with_upgrade().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file =
        kubeconfig_with(&bed, "proxy-url", format!("socks5://{}", listener.local_addr().unwrap()));
    let (port, connections) = (bed.cluster().port(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&connections);
    let _proxy = Task::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counted.fetch_add(1, Ordering::Relaxed);
            tokio::spawn(serve_socks(client, port));
        }
    });

    // The test bed sets NO_PROXY to the API server's address.
    let through_kubectl = ["get", "osupgrades", "--kubeconfig"];
    let path = bed.directory().join(file);
    bed.kubectl(&[&through_kubectl[..], &[path.to_str().unwrap()]].concat()).await.success();
    assert!(connections.swap(0, Ordering::Relaxed) > 0);
    osupgrade(&bed, &format!("status --kubeconfig {file}")).await.success();
    assert!(connections.load(Ordering::Relaxed) > 0);
}

#[tokio::test]
async fn a_group_can_be_impersonated_along_with_a_user() {
    let bed = bed_with_upgrade().await;
    let bind = [
        "create",
        "clusterrolebinding",
        "viewers",
        "--clusterrole=osupgrade-view",
        "--group=viewers",
    ];
    bed.kubectl(&bind).await.success();

    for (flags, allowed) in [
        ("--as jo --as-group other --as-group viewers", true),
        ("--as jo --as-group other", false),
        ("--as-group viewers", false),
    ] {
        for output in both(&bed, &[], flags).await {
            assert_eq!(output.code == Some(0), allowed, "{output:?}");
        }
    }
}

#[tokio::test]
async fn a_silent_server_is_given_up_on_after_the_request_timeout() {
    let bed = Bed::new().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = kubeconfig_with(&bed, "server", format!("https://{}", silent.local_addr().unwrap()));

    let output = osupgrade(&bed, &format!("status --kubeconfig {file} --request-timeout 1")).await;
    assert_says(&output.failure(), "did not answer within 1s");
}

#[tokio::test]
async fn only_a_server_dry_run_is_checked_and_neither_kind_is_kept() {
    let bed = bed_with_upgrade().await;
    for start in ["start fleet --to v2", "start new --to v2 --catalog configmap/os"] {
        let invalid = format!("{start} --max-unavailable 0");
        assert_says(
            &osupgrade(&bed, &format!("{invalid} --dry-run=server")).await.failure(),
            "at least 1",
        );
        let shown = osupgrade(&bed, &format!("{invalid} --dry-run=client -o yaml")).await.success();
        assert_says(&shown, "maxUnavailable: 0");
    }
    assert_says(
        &osupgrade(&bed, "pause --dry-run=server fleet").await.success(),
        "paused (dry run)",
    );
    let generations =
        Vec::from_iter(bed.list::<OSUpgrade>().await.iter().map(|u| u.metadata.generation));
    assert_eq!(generations, [Some(1)]);

    osupgrade(&bed, "pause --dry-run=none").await.success();
    assert!(bed.get::<OSUpgrade>("fleet").await.spec.paused);
}

#[tokio::test]
async fn an_upgrade_that_cannot_be_read_names_its_field_and_disturbs_no_other() {
    let bed = bed_with_upgrade().await;
    bed.upgrade("odd", &bed.publish("v3"), json!({})).await;
    let patch = r#"--patch={"status": {"disrupted": [{"node": "a", "step": "Draining", "since": "9999-12-31T23:59:59Z"}]}}"#;
    bed.kubectl(&["patch", "osupgrade/odd", "--type=merge", "--subresource=status", patch])
        .await
        .success();

    assert_says(&osupgrade(&bed, "status odd").await.failure(), "odd: status.disrupted[0].since");
    for args in ["status fleet", "pause fleet", "start fleet --to v2", "plan fleet"] {
        osupgrade(&bed, args).await.success();
    }
}
