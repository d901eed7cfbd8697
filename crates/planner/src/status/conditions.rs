//! An OSUpgrade's conditions. Those that come from its nodes name the worst of them.

use osupgrade_api::UpgradePhase;
use osupgrade_api::condition::{self, Condition, Statement};

use super::counts;
use super::overview::Overview;
use super::summary::Summary;
use crate::rollout::{Blocker, Budget, FailureLimit, NodeState, Rollback, RolloutNode};
use crate::snapshot::{AgentReport, ReasonAndMessage};

pub(super) fn all(overview: &Overview<'_>, summary: &Summary) -> Vec<Condition> {
    let upgrade = overview.rollout.upgrade;
    let why = |holds| Statement::new(holds, &summary.reason, &summary.message);
    let mut statements = vec![
        (condition::PROGRESSING, counts::progressing(&overview.counts)),
        (condition::COMPLETED, why(overview.is_complete)),
        (condition::FAILING, failing(overview)),
        (condition::RELEASE_ACCEPTED, release_accepted(overview)),
        (condition::UPGRADEABLE, upgradeable(overview)),
        (condition::AVAILABLE, available(&overview.rollout.budget)),
    ];
    match summary.phase {
        UpgradePhase::Completed => {}
        UpgradePhase::Halted => statements.push((condition::STALLED, why(true))),
        _ => statements.push((condition::RECONCILING, why(true))),
    }
    let mut conditions = upgrade.status.conditions.clone();
    conditions.retain(|old| statements.iter().any(|(type_, _)| old.type_ == *type_));
    for (type_, statement) in statements {
        condition::set(&mut conditions, type_, statement, Some(upgrade.generation), overview.now);
    }
    conditions
}

fn configured<'a>(overview: &'a Overview<'a>) -> impl Iterator<Item = &'a RolloutNode<'a>> {
    overview.rollout.nodes.iter().filter(|node| node.is_configured())
}

fn about(node: &RolloutNode<'_>, holds: bool, why: &ReasonAndMessage) -> Statement {
    Statement::new(holds, why.reason.as_str(), format!("{}: {}", node.name(), why.message))
}

fn failing(overview: &Overview<'_>) -> Statement {
    if let Some(Rollback::Automatic(stored)) = overview.rollout.target.rollback {
        return Statement::new(true, &stored.reason, &stored.message);
    }
    let failures = configured(overview).filter_map(|node| Some((node, node.failure()?)));
    // A node that was taken out of service is worse than one that never was.
    let worst =
        failures.min_by_key(|(_, failure)| failure.limit == Some(FailureLimit::MaxStagingFailures));
    if let Some((node, failure)) = worst {
        return about(node, true, &failure.why);
    }
    if let Some(error) = overview.sync_error.filter(|_| !overview.is_complete) {
        let (version, generation) =
            (env!("CARGO_PKG_VERSION"), overview.rollout.upgrade.generation);
        let message =
            format!("osupgrade-controller {version} cannot sync generation {generation}: {error}");
        return Statement::new(true, "SyncFailed", message);
    }
    if let Some(recall) = &overview.recall {
        return Statement::new(true, "RunningBlockedVersion", &recall.message);
    }
    let retried =
        configured(overview).find_map(|node| Some(about(node, true, &node.earlier_failure()?)));
    retried
        .or_else(|| no_report_yet(overview))
        .unwrap_or_else(|| Statement::new(false, "NoFailures", "no node has failed"))
}

fn release_accepted(overview: &Overview<'_>) -> Statement {
    match &overview.rollout.target.catalog {
        Err(_) if overview.rollout.target.is_in_slots => Statement::new(
            true,
            "InSlots",
            format!("every node has {} in a slot", overview.target()),
        ),
        Err(blocker) => refused(blocker),
        Ok(catalog) => {
            let accepted = || {
                let mut message = format!("the catalog has {}", overview.target());
                if let Some(warning) = catalog.warnings().first() {
                    message += &format!("; warning: {warning}");
                }
                match (&overview.changed_entry, &overview.rollout.upgrade.stale_catalog) {
                    (Some(notice), _) => Statement::new(true, "EntryChanged", notice),
                    (_, Some(copy)) => Statement::new(true, "StaleCatalog", copy.to_string()),
                    _ => Statement::new(true, "Accepted", message),
                }
            };
            let refusal = first_refusal(overview, |report| &report.release_refused);
            refusal.or_else(|| no_report_yet(overview)).unwrap_or_else(accepted)
        }
    }
}

fn upgradeable(overview: &Overview<'_>) -> Statement {
    let rollout = overview.rollout;
    ([&overview.tie, &rollout.skew, &rollout.path.obstacle]
        .into_iter()
        .flatten()
        .next()
        .map(refused))
    .or_else(|| first_refusal(overview, |report| &report.not_upgradeable))
    .unwrap_or_else(|| Statement::new(true, "NoObjection", "nothing forbids the upgrade"))
}

fn available(budget: &Budget<'_>) -> Statement {
    let usage = budget.overall();
    if usage.unavailable <= usage.allowed {
        let message = format!("{} unavailable, {} allowed", usage.unavailable, usage.allowed);
        Statement::new(true, "WithinBudget", message)
    } else {
        Statement::new(false, "OverBudget", budget.exhausted(None).to_string())
    }
}

fn refused(blocker: &Blocker) -> Statement {
    Statement::new(false, blocker.reason(), blocker.to_string())
}

fn first_refusal(
    overview: &Overview<'_>,
    refusal: fn(&AgentReport) -> &Option<ReasonAndMessage>,
) -> Option<Statement> {
    let mut current = configured(overview)
        .filter(|node| !matches!(node.state, NodeState::Unassigned | NodeState::Ahead));
    current.find_map(|node| {
        Some(about(node, false, refusal(node.progress?.report.as_ref()?).as_ref()?))
    })
}

/// `Unknown`, if an agent has yet to report on the target.
fn no_report_yet(overview: &Overview<'_>) -> Option<Statement> {
    let is_silent = |node: &&RolloutNode<'_>| {
        node.state == NodeState::Unassigned || node.progress.is_none_or(|p| p.report.is_none())
    };
    let node = configured(overview).find(is_silent)?;
    Some(Statement::unknown(format!("{}: its agent has not reported", node.name())))
}
