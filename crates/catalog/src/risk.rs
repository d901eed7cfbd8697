//! Known problems of a release, and the nodes that they concern.

use osupgrade_api::LabelSelector;

/// A known problem that holds an upgrade until `acceptRisks` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Risk {
    pub name: String,
    pub message: String,
    pub url: Option<String>,
    /// An empty one matches every node.
    pub node_selector: LabelSelector,
}
