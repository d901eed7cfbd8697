//! Notifications, posted to a server on loopback.

use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::http::Response;
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::process::Task;
use osupgrade_testbed::{Bed, Daemon, NAMESPACE, http, json, wait_until};
use serde_json::Value;

const TOKEN: &str = "s3cr3t-token";

struct Receiver {
    bodies: Arc<Mutex<Vec<Value>>>,
    _server: Task,
}

impl Receiver {
    /// Puts its URL into the Secret `chat`. `answer` gives the status for the Nth request, or `None`
    /// to leave it waiting.
    async fn start(bed: &Bed, answer: fn(usize) -> Option<u16>) -> Self {
        let bodies = Arc::<Mutex<Vec<Value>>>::default();
        let received = bodies.clone();
        let (address, _server) = http::serve(move |request| {
            let received = received.clone();
            async move {
                assert_eq!(request.uri().path(), format!("/hooks/{TOKEN}"));
                assert_eq!(request.headers()["content-type"], "application/json");
                let body = to_bytes(request.into_body(), usize::MAX).await.ok()?;
                received.lock().ok()?.push(serde_json::from_slice(&body).ok()?);
                let count = received.lock().ok()?.len();
                let Some(status) = answer(count) else { return std::future::pending().await };
                Response::builder().status(status).body(Body::empty()).ok()
            }
        })
        .await;
        bed.apply(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "chat", "namespace": NAMESPACE},
            "stringData": {"url": format!("http://{address}/hooks/{TOKEN}\n"), "cluster": "north"},
        }))
        .await;
        Self { bodies, _server }
    }

    /// One field of each request, once there are so many.
    async fn wait_for(&self, count: usize, field: &str) -> Vec<Value> {
        let bodies = || self.bodies.lock().expect("no request panicked").clone();
        wait_until(&format!("{count} notifications"), async || bodies().len() >= count).await;
        bodies().iter().map(|body| body[field].clone()).collect()
    }
}

async fn controller(bed: &Bed) -> Arc<Daemon> {
    let args = ["--webhook-secret=chat", "--lease-duration=5s"];
    bed.controller().args(&args).env("RUST_LOG", "debug").start().await
}

#[tokio::test]
async fn each_milestone_is_told_once_through_a_busy_receiver_and_a_restart() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    let receiver = Receiver::start(&bed, |nth| Some(if nth == 1 { 503 } else { 204 })).await;
    let controller = controller(&bed).await;
    let spec = json!({
        "rollout": {"groups": [{"name": "default", "requireApproval": true}]},
        "urgent": {"version": "v2", "reason": "<!channel>"},
    });
    bed.upgrade("fleet", &bed.publish("v2"), spec).await;
    receiver.wait_for(3, "event").await;

    controller.stop().await;
    controller.start();
    bed.patch_upgrade("fleet", json!({"approvals": {"default": "v2"}})).await;
    receiver.wait_for(4, "event").await;
    bed.patch_upgrade("fleet", json!({"desiredVersion": "v9"})).await;

    assert_eq!(
        receiver.wait_for(5, "event").await,
        ["Started", "Started", "ApprovalRequired", "Completed", "Halted"]
    );
    assert_eq!(
        receiver.wait_for(5, "text").await[3],
        "OSUpgrade `fleet` in `north` has completed `v2`, with 1/1 nodes done. Urgent: `&lt;!channel&gt;`."
    );
    assert_eq!(controller.metric("osupgrade_webhook_failures_total", &[]).await, Some(0.0));
}

#[tokio::test]
async fn a_receiver_that_hangs_dies_or_refuses_holds_nothing_up_and_its_url_is_never_shown() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    let silent = Receiver::start(&bed, |_| None).await;
    let controller = controller(&bed).await;
    let failures = async || controller.metric("osupgrade_webhook_failures_total", &[]).await;

    bed.upgrade("fleet", &bed.publish("v2"), json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert!(silent.wait_for(1, "event").await.iter().all(|event| event == "Started"));

    // The Secret is read again for each attempt.
    let refusing = Receiver::start(&bed, |_| Some(404)).await;
    drop(silent);
    wait_until("both to be given up", async || failures().await == Some(2.0)).await;
    assert_eq!(refusing.wait_for(2, "event").await, ["Started", "Completed"]);

    let logs = controller.logs();
    assert!(logs.contains("cannot notify the webhook; retrying"));
    assert!(logs.contains("the server answered 404 Not Found; check the URL"));
    let objects = json!([bed.events().await, bed.get::<OSUpgrade>("fleet").await]);
    assert!(!format!("{logs}{objects}").contains(TOKEN));
}
