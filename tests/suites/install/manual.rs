//! The manual: its links lead somewhere, and each YAML example is accepted by what it is written for.

use std::fs;
use std::path::{Path, PathBuf};

use osupgrade_testbed::{Bed, Output, json, parse_yaml, tools};
use serde_json::Value;

use crate::chart::helm;

/// The API groups of Flux and Argo CD, whose CRDs the test bed does not have.
const FOREIGN_GROUPS: [&str; 2] = ["toolkit.fluxcd.io", "argoproj.io"];

fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["", "examples", "docs", "docs/guides", "docs/reference", "docs/tutorial"];
    let files = folders.iter().flat_map(|f| fs::read_dir(tools::repository().join(f)).unwrap());
    let paths = files.map(|file| file.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose.filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let is_found =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
            assert!(is_found, "{} links to {link}", page.display());
        }
    }
}

async fn apply(bed: &Bed, object: &Value) -> Output {
    let args = ["apply", "--dry-run=server", "--validate=strict", "--filename=-"];
    bed.kubectl_with_input(&args, &object.to_string()).await
}

/// Applies an OSUpgrade that has these fields, and those that are required.
async fn apply_spec(bed: &Bed, mut spec: Value) -> Output {
    spec["catalog"] = json!({"url": "https://images.example.com/catalog.yaml"});
    spec["desiredVersion"] = spec.get("desiredVersion").cloned().unwrap_or(json!("v1"));
    let kind = "OSUpgrade";
    let metadata = json!({"name": "fleet"});
    let api_version = "osupgrade.dev/v1alpha1";
    apply(
        bed,
        &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
    )
    .await
}

/// Hands an example to whatever its keys are for. `None` if nothing here can judge it.
async fn try_example(bed: &Bed, mut example: Value) -> Option<Output> {
    let has = |keys: &[&str]| keys.iter().any(|&key| example.get(key).is_some());
    Some(if let Some(api_version) = example["apiVersion"].as_str() {
        if FOREIGN_GROUPS.iter().any(|group| api_version.contains(group)) {
            return None;
        }
        example["metadata"]["namespace"].take();
        apply(bed, &example).await
    } else if has(&["data", "history"]) {
        // Argo CD's health check has a test of its own, and a history is output.
        return None;
    } else if has(&["spec"]) {
        apply_spec(bed, example["spec"].take()).await
    } else if has(&["rollout", "drain"]) {
        apply_spec(bed, example).await
    } else if example.is_array() {
        apply_spec(bed, json!({"rollout": {"gates": example}})).await
    } else if has(&["images"]) {
        let mut plugin = bed.command(&bed.binary("kubectl-osupgrade").await);
        plugin.args(["catalog", "check", "-"]);
        Output::of(plugin, &example.to_string()).await
    } else if has(&["agent", "controller", "gates", "monitoring"]) {
        helm(&["template", "osupgrade"], &example).await
    } else {
        helm(&["template", "osupgrade"], &json!({"agent": {"config": example}})).await
    })
}

#[tokio::test]
async fn every_yaml_example_is_accepted() {
    let (bed, mut tried) = (Bed::new().await, 0);
    for (page, text) in pages() {
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
        for example in blocks.flat_map(|block| parse_yaml(block).unwrap()) {
            if let Some(Output { code, stderr, .. }) = try_example(&bed, example.clone()).await {
                assert_eq!(code, Some(0), "{}: {example}\n{stderr}", page.display());
                tried += 1;
            }
        }
    }
    assert!(tried >= 25, "only {tried} examples were found");
}
