//! The way up from the last release. The quick tests read what it stored, from `tests/fixtures`. The
//! slow ones run its programs.

mod capture;
mod crds;
mod guard;
mod mid_rollout;
mod stored;

use std::path::PathBuf;

use osupgrade_testbed::{parse_yaml, tools};
use serde_json::Value;

fn fixture(name: &str) -> PathBuf {
    tools::repository().join("tests/fixtures/0.1").join(name)
}

fn read_yaml(path: PathBuf) -> Vec<Value> {
    parse_yaml(&std::fs::read_to_string(path).unwrap()).unwrap()
}
