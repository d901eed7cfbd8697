//! Names and labels for OSUpgradeProgresses and Jobs, valid and distinct however long their parts are.

use ring::digest::SHA256;

use crate::snapshot::{Node, Upgrade};

const NAME_LIMIT: usize = 253;
const LABEL_LIMIT: usize = 63;
/// Leaves room in a pod's host name for the index that an Indexed Job adds.
const JOB_LIMIT: usize = 56;

/// `fleet-edge-7-3f9a2c`. The hash is of both UIDs, so nothing left over from an earlier upgrade
/// or Node of the same name, and no object written by hand, is in the way.
pub(crate) fn progress_name(upgrade: &Upgrade, node: &Node) -> String {
    let stem = format!("{}-{}", upgrade.name, node.name);
    let hash = digest(&format!("{}/{}", upgrade.uid, node.uid));
    let name = format!("{stem}-{}", &hash[..6]);
    if name.len() <= NAME_LIMIT { name } else { shorten(&stem, &hash, NAME_LIMIT) }
}

/// `noout-edge-7-3f9a2c01d4e5`. The same `run` always gives the same name, so that the API server
/// refuses a second Job for it.
pub(crate) fn job_name(hook: &str, node: &str, run: &str) -> String {
    let hash = digest(&format!("{run}/{hook}/{node}"));
    shorten(&format!("{hook}-{node}").replace('.', "-"), &hash[..12], JOB_LIMIT)
}

/// An object's name as the value of a label.
pub fn label_value(name: &str) -> String {
    if name.len() <= LABEL_LIMIT { name.into() } else { shorten(name, &digest(name), LABEL_LIMIT) }
}

/// Sixteen hex digits.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&ring::digest::digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

fn shorten(text: &str, hash: &str, limit: usize) -> String {
    let kept: String = text.chars().take(limit - hash.len() - 1).collect();
    format!("{}-{hash}", kept.trim_end_matches(['-', '.']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(upgrade: &str, node: &str) -> String {
        let upgrade = Upgrade { name: upgrade.into(), uid: upgrade.into(), ..Upgrade::default() };
        progress_name(&upgrade, &Node { name: node.into(), uid: node.into(), ..Node::default() })
    }

    #[test]
    fn names_that_join_alike_stay_distinct() {
        assert!(name("a-b", "c").starts_with("a-b-c-"));
        assert_ne!(name("a-b", "c"), name("a", "b-c"));
    }

    #[test]
    fn long_names_are_cut_where_they_stay_valid() {
        let long = format!("{}.{}", "a".repeat(235), "b".repeat(17));
        assert_eq!(name(&long, "one").len(), 235 + 17);
        assert!(!name(&long, "one").contains(".-"));
        assert_ne!(name(&long, "one"), name(&long, "two"));
        assert_eq!(label_value(&long).len(), 63);
        assert_ne!(label_value(&long), label_value(&long[1..]));
    }
}
