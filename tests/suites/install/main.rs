//! Installing, permissions and monitoring.
#![cfg(test)]

mod admission;
mod chart;
mod gitops;
mod helm;
mod last_release;
mod manual;
mod monitoring;
mod permissions;
mod real_node;
mod release;

use osupgrade_testbed::tools::repository;

/// The path of the chart, or of a file in it.
fn chart(file: &str) -> String {
    repository().join("charts/osupgrade").join(file).display().to_string()
}
