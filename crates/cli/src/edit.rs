//! Commands that change a few fields of an OSUpgrade's spec.

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use osupgrade_api::OSUpgrade;
use osupgrade_catalog::Version;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Which};
use crate::output::{Output, count, printable, warn};
use crate::redact;

/// Our field manager. It does not start with `kubectl`, since Flux removes the fields of such managers.
pub(crate) const MANAGER: &str = "osupgrade-cli";

#[derive(clap::Args)]
pub(crate) struct Edit {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub dry_run: DryRunFlag,
}

#[derive(clap::Args)]
pub(crate) struct DryRunFlag {
    /// Keep nothing. Alone it means server
    #[arg(
        id = "dry_run", long = "dry-run", value_name = "WHERE", value_enum, default_value = "none",
        num_args = 0..=1, require_equals = true, default_missing_value = "server"
    )]
    pub mode: DryRun,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum DryRun {
    /// Make the change
    None,
    /// Have the API server check the change
    Server,
    /// Send no change, and show what it would be
    Client,
}

pub(crate) struct Change {
    /// A merge patch of the spec.
    pub spec: Value,
    /// What to tell the user, after the object's name.
    pub outcome: String,
}

impl Edit {
    pub(crate) async fn apply(
        &self,
        cluster: &Cluster,
        output: Output,
        decide: impl FnOnce(&OSUpgrade) -> Result<Change>,
    ) -> Result<()> {
        let upgrade = cluster.upgrade(&self.which).await?;
        decide(&upgrade)?.send(cluster, &upgrade, self.dry_run.mode, output).await.map(drop)
    }
}

impl Change {
    pub(crate) async fn send(
        self,
        cluster: &Cluster,
        upgrade: &OSUpgrade,
        dry_run: DryRun,
        output: Output,
    ) -> Result<OSUpgrade> {
        let patch = json!({"spec": self.spec});
        let changed = if dry_run == DryRun::Client {
            let mut object = json!(upgrade);
            json_patch::merge(&mut object, &patch);
            serde_json::from_value(object)?
        } else {
            let mut params =
                PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() };
            params.dry_run = dry_run == DryRun::Server;
            cluster
                .call(cluster.upgrades.patch(&upgrade.name_any(), &params, &Patch::Merge(patch)))
                .await?
        };
        if changed.spec != upgrade.spec {
            for (manager, field) in other_owners(upgrade, &self.spec) {
                warn(format!(
                    "{manager} manages spec.{field} and may set it back; change its source too"
                ));
            }
        }
        if changed.spec.paused && self.spec.get("paused").is_none() {
            warn("the rollout is paused; nothing happens until `kubectl osupgrade resume`");
        }
        report(&changed, &self.outcome, dry_run, output)?;
        Ok(changed)
    }
}

pub(crate) fn report(
    upgrade: &OSUpgrade,
    outcome: &str,
    dry_run: DryRun,
    output: Output,
) -> Result<()> {
    let note = if dry_run == DryRun::None { "" } else { " (dry run)" };
    let text = format!("osupgrade/{} {}{note}", upgrade.name_any(), printable(outcome));
    output.print(&redact::upgrade(upgrade), text)
}

/// The tools, such as Flux or Helm, that own a field of this patch.
fn other_owners<'a>(upgrade: &'a OSUpgrade, spec: &'a Value) -> Vec<(&'a str, &'a str)> {
    let fields = || spec.as_object().into_iter().flat_map(|spec| spec.keys());
    let mut owners = Vec::new();
    for entry in upgrade.managed_fields() {
        if let (Some(manager), Some(owned)) = (entry.manager.as_deref(), &entry.fields_v1)
            && manager != MANAGER
            && !manager.starts_with("kubectl")
        {
            let owns = |field: &&String| owned.0["f:spec"].get(format!("f:{field}")).is_some();
            owners.extend(fields().filter(owns).map(|field| (manager, field.as_str())));
        }
    }
    owners
}

pub(crate) fn pause(upgrade: &OSUpgrade) -> Result<Change> {
    let outcome = if upgrade.spec.paused { "is already paused" } else { "paused" };
    Ok(Change { spec: json!({"paused": true}), outcome: outcome.into() })
}

pub(crate) fn resume(upgrade: &OSUpgrade) -> Result<Change> {
    let outcome = if upgrade.spec.paused { "resumed" } else { "is not paused" };
    Ok(Change { spec: json!({"paused": false}), outcome: outcome.into() })
}

pub(crate) fn retry(upgrade: &OSUpgrade) -> Result<Change> {
    // With no failed node, a new nonce has nothing to retry and could restart downloads in progress.
    Ok(
        match upgrade
            .status
            .as_ref()
            .map_or(0, |s| s.nodes.failed + s.nodes.timed_out + s.nodes.awaiting_image)
        {
            _ if was_rolled_back(upgrade) && !is_going_back_by_request(upgrade) => Change {
                spec: json!({"retryNonce": jiff::Timestamp::now()}),
                outcome: format!("tries {} again, which was rolled back", target(upgrade)?),
            },
            0 => Change { spec: json!({}), outcome: "has no failed node to retry".into() },
            failed => Change {
                spec: json!({"retryNonce": jiff::Timestamp::now()}),
                outcome: format!("tries {} again", count(failed, "node")),
            },
        },
    )
}

pub(crate) fn approve(upgrade: &OSUpgrade, group: Option<&str>) -> Result<Change> {
    let version = target(upgrade)?;
    let groups = upgrade.spec.rollout.groups.iter().filter(|group| group.require_approval);
    let names: Vec<_> = groups.map(|group| group.name.as_str()).collect();
    ensure!(!names.is_empty(), "no group of {} has requireApproval", upgrade.name_any());
    let caveat = match was_rolled_back(upgrade) {
        true => "; it was rolled back, so that counts only after `kubectl osupgrade retry`",
        false => "",
    };
    let group = match group {
        Some(name) if names.contains(&name) => name,
        Some(name) => bail!("{name} is not a group that needs approval: {}", names.join(", ")),
        None => match names.iter().find(|name| !is_approved(upgrade, name, &version)) {
            Some(name) => name,
            None => {
                let outcome = format!("already has every approval for {version}{caveat}");
                return Ok(Change { spec: json!({}), outcome });
            }
        },
    };
    let outcome = format!("approved {version} for group {group}{caveat}");
    Ok(Change { spec: json!({"approvals": {group: version}}), outcome })
}

pub(crate) fn is_approved(upgrade: &OSUpgrade, group: &str, version: &Version) -> bool {
    upgrade.spec.approvals.get(group).is_some_and(|text| text.parse().as_ref() == Ok(version))
}

/// Whether nodes were taken back from the target, so that only a new `retryNonce` lets it go on.
fn was_rolled_back(upgrade: &OSUpgrade) -> bool {
    let (Some(status), Ok(target)) = (&upgrade.status, target(upgrade)) else { return false };
    status.rollback.is_some()
        || osupgrade_planner::awaits_retry(status, &target, &upgrade.spec.retry_nonce)
}

/// A new `retryNonce` does not end this kind of rollback. `start` does.
fn is_going_back_by_request(upgrade: &OSUpgrade) -> bool {
    target(upgrade).is_ok_and(|target| upgrade.spec.rollback_from.parse() == Ok(target))
}

/// The version that the upgrade aims at.
pub(crate) fn target(upgrade: &OSUpgrade) -> Result<Version> {
    let followed = upgrade.status.as_ref().filter(|_| is_observed(upgrade));
    let followed = || followed?.version.desired.parse().ok();
    upgrade.spec.desired_version.parse().ok().or_else(followed).with_context(|| {
        format!(
            "channel {} is not resolved yet; see `kubectl osupgrade status`",
            upgrade.spec.channel
        )
    })
}

/// Whether the status is about the spec as it is now.
pub(crate) fn is_observed(upgrade: &OSUpgrade) -> bool {
    upgrade.status.as_ref().is_some_and(|s| s.observed_generation == upgrade.metadata.generation)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upgrade(approvals: &str) -> OSUpgrade {
        let text = format!(
            "metadata: {{name: fleet, generation: 2}}
spec:
  channel: stable
  catalog: {{}}
  approvals: {approvals}
  rollout:
    groups: [{{name: canary}}, {{name: eu, requireApproval: true}}, {{name: us, requireApproval: true}}]
status: {{observedGeneration: 2, version: {{desired: v2}}}}"
        );
        serde_saphyr::from_str(&text).unwrap()
    }

    #[test]
    fn approval_goes_to_the_first_group_that_lacks_one_for_the_target() {
        let patch = |approvals| approve(&upgrade(approvals), None).unwrap().spec;
        assert_eq!(patch("{eu: v1}"), json!({"approvals": {"eu": "v2"}}));
        assert_eq!(patch("{eu: '2'}"), json!({"approvals": {"us": "v2"}}));
        assert_eq!(patch("{eu: v2, us: v2}"), json!({}));
    }

    #[test]
    fn a_mistyped_group_or_a_stale_channel_is_not_approved() {
        let mut upgrade = upgrade("{}");
        let error = approve(&upgrade, Some("ue")).err().unwrap();
        assert_eq!(error.to_string(), "ue is not a group that needs approval: eu, us");
        upgrade.metadata.generation = Some(3);
        assert!(approve(&upgrade, None).is_err());
    }
}
