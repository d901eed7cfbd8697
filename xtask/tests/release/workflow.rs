//! The steps of the release workflow that run xtask, against a registry on loopback. The debug
//! binaries take the place of this machine's release build, and scripts that of the other targets'.

use std::fs;

use osupgrade_testbed::dist::{IMAGES, PROGRAMS, VERSION, native_target};
use osupgrade_testbed::process::blocking;
use osupgrade_testbed::{Output, Registry, json, parse_yaml, tools};
use serde_json::Value;

use crate::{Workstation, read};

const OTHER_TARGETS: [&str; 3] =
    ["aarch64-unknown-linux-gnu", "x86_64-apple-darwin", "aarch64-apple-darwin"];

/// Runs the workflow's step that calls this task, as a push of `tag` would.
async fn run_step(station: &Workstation, task: &str, tag: &str, password: &str) -> Output {
    let workflow = parse_yaml(&read(".github/workflows/release.yml")).unwrap().remove(0);
    let job = &workflow["jobs"]["release"];
    let script = |step: &Value| step["run"].as_str().unwrap_or_default().to_owned();
    let mut steps = job["steps"].as_array().unwrap().iter();
    let step = steps.find(|step| script(step).starts_with(&format!("cargo xtask {task}"))).unwrap();

    let mut shell = station.shell(&script(step));
    shell.env_remove("REGISTRY").env("GITHUB_REF_NAME", tag);
    shell.env("GITHUB_SERVER_URL", "https://git.example.com").env("GITHUB_REPOSITORY", "team/os");
    for (name, value) in [job, step].iter().flat_map(|part| part["env"].as_object().unwrap()) {
        match value.as_str().unwrap() {
            "${{ vars.REGISTRY }}" => shell.env(name, station.repository()),
            "${{ vars.REGISTRY_USERNAME }}" => shell.env(name, Registry::USER),
            "${{ secrets.REGISTRY_PASSWORD }}" => shell.env(name, password),
            value => shell.env(name, value),
        };
    }
    Output::of(shell, "").await
}

async fn station_with_stand_ins() -> Workstation {
    let station = Workstation::new().await;
    OTHER_TARGETS.iter().for_each(|target| station.stand_in_for(target));
    station.stand_in_for(&native_target());
    station.write_script("bin/qemu-aarch64", r#"exec "$@""#);
    station
}

async fn manifest(station: &Workstation, name: &str) -> Value {
    let reference = format!("{}/{name}:{VERSION}", station.repository());
    serde_json::from_str(&station.registry.oras(&["manifest", "fetch", &reference]).await).unwrap()
}

async fn assert_images_and_chart_are_published(station: &Workstation) {
    for (program, _) in IMAGES {
        let index = manifest(station, program).await;
        let platforms = index["manifests"].as_array().unwrap().iter().map(|m| &m["platform"]);
        let expected = ["amd64", "arm64"].map(|name| json!({"os": "linux", "architecture": name}));
        assert_eq!(Vec::from_iter(platforms.cloned()), expected);
        let image = format!("\"{}/{program}:{VERSION}\"", station.repository());
        assert!(read(station.path("dist/install.yaml")).contains(&image), "{image}");
    }
    let chart = manifest(station, "osupgrade").await;
    let package = fs::read(station.path(&format!("dist/osupgrade-{VERSION}.tgz"))).unwrap();
    assert_eq!(chart["config"]["mediaType"], "application/vnd.cncf.helm.config.v1+json");
    let layer = &chart["layers"][0];
    assert_eq!(layer["mediaType"], "application/vnd.cncf.helm.chart.content.v1.tar+gzip");
    assert_eq!(layer["digest"], format!("sha256:{}", tools::sha256(&package)));
}

/// Does for each platform what krew would: checks the archive, unpacks it and runs the plugin.
async fn assert_the_plugin_installs(station: &Workstation) {
    let plugin = parse_yaml(&read(station.path("dist/osupgrade.yaml"))).unwrap().remove(0);
    assert_eq!(plugin["spec"]["version"], format!("v{VERSION}"));
    let url = format!("https://git.example.com/team/os/releases/download/v{VERSION}/");
    let mut installed = Vec::new();
    for platform in plugin["spec"]["platforms"].as_array().unwrap() {
        let text = |pointer| platform.pointer(pointer).unwrap().as_str().unwrap();
        let archive = format!("dist/{}", text("/uri").strip_prefix(&url).unwrap());
        assert_eq!(text("/sha256"), tools::sha256(&fs::read(station.path(&archive)).unwrap()));
        let script = format!(
            "rm -rf krew; mkdir krew; tar -C krew -xzf {archive}; find krew -type l; krew/{} --version",
            text("/bin")
        );
        let said = Output::of(station.shell(&script), "").await.success();
        let (os, arch) = (text("/selector/matchLabels/os"), text("/selector/matchLabels/arch"));
        installed.push(format!("{os}/{arch}: {}", said.replace(VERSION, "").trim()));
    }
    let expected = [
        "linux/amd64: kubectl-osupgrade",
        "linux/arm64: kubectl-osupgrade for aarch64-unknown-linux-gnu",
        "darwin/amd64: kubectl-osupgrade for x86_64-apple-darwin",
        "darwin/arm64: kubectl-osupgrade for aarch64-apple-darwin",
    ];
    assert_eq!(installed, expected);
}

#[tokio::test]
async fn a_tag_publishes_the_images_the_chart_and_the_plugin() {
    let (station, tag) = (station_with_stand_ins().await, format!("v{VERSION}"));
    for (_, program) in PROGRAMS {
        let path = station.path(&format!("prebuilt/{}/release/{program}", native_target()));
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink(blocking(|| tools::binary(program)).await.unwrap(), path)
            .unwrap();
    }

    run_step(&station, "dist", &tag, "").await.success();
    run_step(&station, "publish", &tag, Registry::PASSWORD).await.success();

    Output::of(station.shell("cd dist; sha256sum --check SHA256SUMS"), "").await.success();
    assert_images_and_chart_are_published(&station).await;
    assert_the_plugin_installs(&station).await;
}

#[tokio::test]
async fn each_mistake_stops_the_release_and_is_named() {
    let (station, tag) = (station_with_stand_ins().await, format!("v{VERSION}"));
    let failure =
        async |task, tag, password| run_step(&station, task, tag, password).await.failure();

    assert!(failure("dist", "v0.0.0", "").await.contains("the tag is v0.0.0"));
    assert!(failure("publish", &tag, "").await.contains("run `cargo xtask dist` first"));
    let for_no_registry = "cargo xtask dist --prebuilt prebuilt; cargo xtask publish";
    let said = Output::of(station.shell(for_no_registry), "").await.failure();
    assert!(said.contains("built for no registry"), "{said}");

    run_step(&station, "dist", &tag, "").await.success();
    assert!(failure("publish", &tag, "").await.contains("set both REGISTRY_USERNAME and"));
    let said = failure("publish", &tag, "mistyped").await;
    assert!(said.contains("unauthorized") && !said.contains("mistyped"), "{said}");

    let agent = format!("prebuilt/{}/release/osupgrade-agent", OTHER_TARGETS[0]);
    station.write_script(&agent, "echo osupgrade-agent 0.0.0");
    assert!(failure("dist", &tag, "").await.contains("but the release is"));
}
