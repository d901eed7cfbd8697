//! Keys of the labels, annotations and finalizers that admins set or read.

/// On an OSUpgradeProgress, and on a hook's Job and pods: the name of the OSUpgrade, shortened if it
/// is past 63 characters.
pub const UPGRADE: &str = "osupgrade.dev/upgrade";
/// On a hook's Job and pods: the hook's name. A drain leaves such pods alone.
pub const HOOK: &str = "osupgrade.dev/hook";
/// On a hook's Job and pods: the name of the node that it runs for, shortened if it is past 63 characters.
pub const NODE: &str = "osupgrade.dev/node";
/// On a Node, set by an admin: leave this node alone. Any value but `false` counts.
pub const SKIP: &str = "osupgrade.dev/skip";
/// On a Node, set by an admin: which of a version's images fits this hardware.
pub const VARIANT: &str = "osupgrade.dev/variant";
/// An annotation on a Node that the controller cordoned: the name of the OSUpgrade.
pub const CORDONED_BY: &str = "osupgrade.dev/cordoned-by";
/// An annotation on a catalog's Secret, set by an admin: the hosts that it may be sent to, as a
/// list with commas.
pub const HOSTS: &str = "osupgrade.dev/hosts";
/// An annotation on an OSUpgradeProgress: what the controller remembers about it, as JSON.
pub const CONTROLLER_NOTES: &str = "osupgrade.dev/controller-notes";
/// The finalizer that holds an OSUpgrade or an OSUpgradeProgress until its nodes are back in service.
pub const FINALIZER: &str = "osupgrade.dev/release";
