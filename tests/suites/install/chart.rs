//! What the chart renders, with no cluster.

use osupgrade_testbed::{NAMESPACE, Output, dist, json, parse_yaml, tools};
use serde_json::Value;

use crate::chart;

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";

/// Values that turn every option on.
pub(crate) fn every_option() -> Value {
    let extras = json!({
        "podAnnotations": {"example.com/owner": "a: \"b\""},
        "podLabels": {"example.com/team": "1"},
        "affinity": {"podAntiAffinity": {}},
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "extraVolumes": [{"name": "extra", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    });
    let (mut controller, mut agent) = (extras.clone(), extras);
    controller["prometheusUrl"] = json!("http://prometheus.monitoring:9090");
    controller["webhookSecret"] = json!("chat");
    controller["prometheusSecret"] = json!("prometheus");
    agent["credentialsSecret"] = json!("image-server");
    agent["peers"] = json!({"enabled": true});
    agent["config"] = json!({"download": {"maxBytesPerSecond": 10_000_000}});
    json!({
        "image": {"registry": "registry.example.com/os/", "tag": "1.10"},
        "imagePullSecrets": [{"name": "pull"}],
        "proxy": {"https": "http://proxy.example.com:3128", "noProxy": [".example.com"]},
        "caBundle": CERTIFICATE,
        "hooks": {"namespaces": ["default"]},
        "gates": {"readRules": [{"apiGroups": ["ceph.rook.io"], "resources": ["cephclusters"]}]},
        "controller": controller,
        "agent": agent,
    })
}

pub(crate) async fn helm(args: &[&str], values: &Value) -> Output {
    let mut helm = tools::HELM.command("helm").expect("helm installs");
    helm.args(args).args([&chart(""), "--namespace", NAMESPACE, "--values=-"]);
    Output::of(helm, &values.to_string()).await
}

async fn render(values: Value) -> Vec<Value> {
    parse_yaml(&helm(&["template", "any-name"], &values).await.success()).expect("it is YAML")
}

#[track_caller]
fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|o| o["kind"] == kind && o["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
}

#[tokio::test]
async fn it_passes_strict_lint_with_no_values_and_with_every_option() {
    helm(&["lint", "--strict"], &json!({})).await.success();
    helm(&["lint", "--strict"], &every_option()).await.success();
}

#[tokio::test]
async fn it_has_the_version_of_the_binaries() {
    let about = parse_yaml(&std::fs::read_to_string(chart("Chart.yaml")).unwrap()).unwrap();
    assert_eq!([&about[0]["version"], &about[0]["appVersion"]], [dist::VERSION; 2]);
}

#[tokio::test]
async fn a_mistaken_value_is_refused_by_name() {
    for (values, named) in [
        (json!({"agent": {"config": {"trustedkeys": []}}}), "trustedkeys"),
        (json!({"agent": {"config": {"hostRoot": "/"}}}), "hostRoot"),
        (json!({"agent": {"config": {"bootloader": {"grub": {}, "uboot": {}}}}}), "bootloader"),
        (json!({"agent": {"config": {"rebootCommand": "reboot now"}}}), "rebootCommand"),
        (json!({"agent": {"config": {"acceptHazards": ["All"]}}}), "acceptHazards"),
        (json!({"agent": {"config": {"download": {"cafile": "/ca.pem"}}}}), "cafile"),
        (json!({"agent": {"config": {"bootloader": {"grub": {"grubenv": "/e"}}}}}), "grubenv"),
        (json!({"agent": {"config": {"bootloader": {"custom": {"command": ["c"]}}}}}), "stateDir"),
        (
            json!({"agent": {"config": {"slots": {"a": {"root": {"device": "/a"}}, "b": {"root": "/b"}}}}}),
            "device",
        ),
        (
            json!({"agent": {"podLabels": {"app.kubernetes.io/name": "mine"}}}),
            "app.kubernetes.io/name",
        ),
        (json!({"image": {"digest": {"agent": "1234"}}}), "digest"),
        (json!({"controller": {"replica": 1}}), "replica"),
        (json!({"caBundle": "/etc/ssl/ca.pem"}), "caBundle"),
        (json!({"image": {"tag": 1.1}}), "tag"),
    ] {
        let message = helm(&["template", "osupgrade"], &values).await.failure();
        assert!(message.contains("schema") && message.contains(named), "{message}");
    }
}

#[tokio::test]
async fn the_registry_the_proxy_and_the_ca_reach_both_daemons() {
    let objects = render(every_option()).await;

    assert_eq!(find(&objects, "ConfigMap", "osupgrade-ca")["data"]["ca.pem"], CERTIFICATE);
    for (kind, name) in [("Deployment", "osupgrade-controller"), ("DaemonSet", "osupgrade-agent")] {
        let pod = &find(&objects, kind, name)["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(container["image"], format!("registry.example.com/os/{name}:1.10"));
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
        for (name, value) in [
            ("HTTPS_PROXY", "http://proxy.example.com:3128"),
            ("NO_PROXY", "$(KUBERNETES_SERVICE_HOST),.svc,.cluster.local,.example.com"),
            ("SSL_CERT_FILE", "/etc/ssl/osupgrade/ca.pem"),
            ("TZ", "UTC"),
        ] {
            let variable = json!({"name": name, "value": value});
            assert!(container["env"].as_array().unwrap().contains(&variable), "{container}");
        }
    }
}

#[tokio::test]
async fn a_digest_labels_and_arguments_reach_only_their_own_daemon() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let controller = json!({"podLabels": {"team": "1"}, "extraArgs": ["--lease-duration=30s"]});
    let image = json!({"tag": "1.10", "digest": {"controller": digest}});
    let objects = render(json!({"image": image, "controller": controller})).await;

    let extras = |kind, name| {
        let pod = &find(&objects, kind, name)["spec"]["template"];
        let container = &pod["spec"]["containers"][0];
        let last_argument = container["args"].as_array().unwrap().last();
        json!([container["image"], pod["metadata"]["labels"]["team"], last_argument])
    };
    assert_eq!(
        extras("Deployment", "osupgrade-controller"),
        json!([
            format!("localhost/osupgrade-controller:1.10@{digest}"),
            "1",
            "--lease-duration=30s"
        ])
    );
    assert_eq!(
        extras("DaemonSet", "osupgrade-agent"),
        json!(["localhost/osupgrade-agent:1.10", null, "--log-format=text"])
    );
}

#[tokio::test]
async fn the_agents_configuration_keeps_the_users_keys_and_whole_numbers() {
    let objects = render(every_option()).await;

    let config = &find(&objects, "ConfigMap", "osupgrade-agent")["data"]["agent.yaml"];
    let credentials = "/etc/osupgrade-credentials/.dockerconfigjson";
    let peers = json!({"listen": ":9848", "tokenFile": "/etc/osupgrade-peers/token"});
    let download =
        json!({"maxBytesPerSecond": 10_000_000, "credentialsFile": credentials, "peers": peers});
    let expected = json!({"hostRoot": "/host", "download": download});
    assert_eq!(parse_yaml(config.as_str().unwrap()).unwrap(), [expected]);
}

#[tokio::test]
async fn monitoring_objects_carry_the_tested_rules_and_dashboard() {
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let all = json!({"podMonitors": on, "alerts": on, "dashboard": on});
    let objects = render(json!({"monitoring": all})).await;
    let file = |name| std::fs::read_to_string(chart(name)).unwrap();

    let rules = find(&objects, "PrometheusRule", "osupgrade");
    assert_eq!(rules["spec"], parse_yaml(&file("files/alerts.yaml")).unwrap()[0]);
    assert_eq!(rules["metadata"]["labels"]["release"], "prometheus");
    let dashboard = find(&objects, "ConfigMap", "osupgrade-dashboard");
    assert_eq!(dashboard["data"]["osupgrade.json"], file("files/dashboard.json"));
    for (kind, name) in [("Deployment", "osupgrade-controller"), ("DaemonSet", "osupgrade-agent")] {
        let (monitor, workload) = (find(&objects, "PodMonitor", name), find(&objects, kind, name));
        assert_eq!(monitor["spec"]["selector"], workload["spec"]["selector"]);
        let port = &workload["spec"]["template"]["spec"]["containers"][0]["ports"][0];
        assert_eq!(monitor["spec"]["podMetricsEndpoints"][0]["port"], port["name"]);
    }
}

#[tokio::test]
async fn the_agents_port_is_on_loopback_unless_it_is_to_be_scraped() {
    let on_host = json!({"host": "127.0.0.1", "path": "/readyz", "port": "metrics"});
    let in_pod =
        json!({"command": ["/usr/bin/osupgrade-agent", "probe", "127.0.0.1:9847", "/readyz"]});
    let anywhere = json!({"path": "/readyz", "port": "metrics"});
    for (values, listen, kind, probe) in [
        (json!({}), "--listen=127.0.0.1:9847", "httpGet", &on_host),
        (json!({"agent": {"hostNetwork": false}}), "--listen=127.0.0.1:9847", "exec", &in_pod),
        (json!({"agent": {"exposeMetrics": true}}), "--listen=:9847", "httpGet", &anywhere),
        (
            json!({"monitoring": {"podMonitors": {"enabled": true}}}),
            "--listen=:9847",
            "httpGet",
            &anywhere,
        ),
    ] {
        let objects = render(values).await;
        let container =
            |kind, name| &find(&objects, kind, name)["spec"]["template"]["spec"]["containers"][0];
        let agent = container("DaemonSet", "osupgrade-agent");
        assert!(agent["args"].as_array().unwrap().contains(&json!(listen)), "{agent}");
        assert_eq!(agent["readinessProbe"][kind], *probe);
        assert_eq!(
            container("Deployment", "osupgrade-controller")["readinessProbe"]["httpGet"],
            anywhere
        );
    }
}

#[tokio::test]
async fn gates_get_no_secret_and_no_password_goes_into_the_deployment() {
    let rule = |rule| json!({"gates": {"readRules": [rule]}});
    let url = json!({"controller": {"prometheusUrl": "https://me:hunter2@prometheus.example.com"}});
    for (values, expected) in [
        (url, "name it in controller.prometheusSecret"),
        (rule(json!({"apiGroups": [""], "resources": ["secrets"]})), "read every Secret"),
        (rule(json!({"apiGroups": ["*"], "resources": ["*"]})), "read every Secret"),
        (rule(json!({"apiGroups": [""], "resources": ["nodes/proxy"]})), "resources"),
        (rule(json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]})), "verbs"),
    ] {
        let message = helm(&["template", "osupgrade"], &values).await.failure();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    let objects = render(every_option()).await;
    assert_eq!(
        find(&objects, "ClusterRole", "osupgrade-gates")["rules"][0]["verbs"],
        json!(["get", "list"])
    );
    let controller = find(&objects, "Deployment", "osupgrade-controller").to_string();
    assert!(controller.contains("--prometheus-secret=prometheus"), "{controller}");
}

#[tokio::test]
async fn one_value_makes_agents_serve_their_peers_and_none_does_by_default() {
    assert!(!json!(render(json!({})).await).to_string().contains("osupgrade-peers"));

    let config = json!({"download": {"peers": {"maxBytesPerSecond": "10M"}}});
    let objects = render(json!({"agent": {"peers": {"enabled": true}, "config": config}})).await;
    let config = find(&objects, "ConfigMap", "osupgrade-agent")["data"]["agent.yaml"].as_str();
    assert_eq!(
        parse_yaml(config.unwrap()).unwrap()[0]["download"]["peers"],
        json!({"listen": ":9848", "tokenFile": "/etc/osupgrade-peers/token", "maxBytesPerSecond": "10M"})
    );
    let pod = &find(&objects, "DaemonSet", "osupgrade-agent")["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["ports"][1]["hostPort"], 9848);
    assert_eq!(pod["volumes"][2]["secret"]["secretName"], "osupgrade-peers");
    assert!(find(&objects, "Secret", "osupgrade-peers")["data"]["token"].is_string());

    let own = render(json!({"agent": {"peers": {"enabled": true, "tokenSecret": "mine"}}})).await;
    assert!(!own.iter().any(|object| object["metadata"]["name"] == "osupgrade-peers"));
}
