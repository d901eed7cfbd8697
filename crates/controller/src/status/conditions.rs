//! An upgrade's conditions. Those that come from its children name the worst of them.

use osupgrade_api::UpgradePhase;
use osupgrade_api::condition::{self, Condition, Statement};

use super::headline::Headline;
use super::{Rollup, counts};
use crate::fleet::{Report, Verdict};
use crate::plan::{Budget, Limit, Member, State, Wait};

pub(super) fn all(rollup: &Rollup<'_>, headline: &Headline, budget: &Budget<'_>) -> Vec<Condition> {
    let upgrade = rollup.roster.upgrade;
    let why = |holds| Statement::new(holds, &headline.reason, &headline.message);
    let mut statements = vec![
        (condition::PROGRESSING, counts::progressing(&rollup.counts)),
        (condition::COMPLETED, why(rollup.is_complete)),
        (condition::FAILING, failing(rollup)),
        (condition::RELEASE_ACCEPTED, release_accepted(rollup)),
        (condition::UPGRADEABLE, upgradeable(rollup)),
        (condition::AVAILABLE, available(budget)),
    ];
    match headline.phase {
        UpgradePhase::Completed => {}
        UpgradePhase::Halted => statements.push((condition::STALLED, why(true))),
        _ => statements.push((condition::RECONCILING, why(true))),
    }
    let mut conditions = upgrade.status.conditions.clone();
    conditions.retain(|old| statements.iter().any(|(type_, _)| old.type_ == *type_));
    for (type_, statement) in statements {
        condition::set(&mut conditions, type_, statement, Some(upgrade.generation), rollup.now);
    }
    conditions
}

fn configured<'a>(rollup: &'a Rollup<'a>) -> impl Iterator<Item = &'a Member<'a>> {
    rollup.roster.members.iter().filter(|member| member.is_configured())
}

fn about(member: &Member<'_>, holds: bool, verdict: &Verdict) -> Statement {
    Statement::new(holds, &verdict.reason, format!("{}: {}", member.node.name, verdict.message))
}

fn failing(rollup: &Rollup<'_>) -> Statement {
    let faults = configured(rollup).filter_map(|member| Some((member, member.fault()?)));
    // A node that was taken out of service is worse than one that never was.
    let worst = faults.min_by_key(|(_, fault)| fault.limit == Some(Limit::StagingFailures));
    if let Some((member, fault)) = worst {
        return about(member, true, &fault.verdict);
    }
    if let Some(error) = rollup.fleet.sync_error.as_ref().filter(|_| !rollup.is_complete) {
        let (version, generation) = (env!("CARGO_PKG_VERSION"), rollup.roster.upgrade.generation);
        let message =
            format!("osupgrade-controller {version} cannot sync generation {generation}: {error}");
        return Statement::new(true, "SyncFailed", message);
    }
    let retried =
        configured(rollup).find_map(|member| Some(about(member, true, &member.earlier_failure()?)));
    retried
        .or_else(|| silence(rollup))
        .unwrap_or_else(|| Statement::new(false, "NoFailures", "no node has failed"))
}

fn release_accepted(rollup: &Rollup<'_>) -> Statement {
    match &rollup.roster.target.release {
        Err(wait) => refused(wait),
        Ok(catalog) => {
            let accepted = || {
                let mut message = format!("the catalog has {}", rollup.target());
                if let Some(warning) = catalog.warnings().first() {
                    message += &format!("; warning: {warning}");
                }
                Statement::new(true, "Accepted", message)
            };
            let refusal = first_refusal(rollup, |report| &report.release_refused);
            refusal.or_else(|| silence(rollup)).unwrap_or_else(accepted)
        }
    }
}

fn upgradeable(rollup: &Rollup<'_>) -> Statement {
    (rollup.roster.route.obstacle.as_ref().map(refused))
        .or_else(|| first_refusal(rollup, |report| &report.not_upgradeable))
        .unwrap_or_else(|| Statement::new(true, "NoObjection", "nothing forbids the upgrade"))
}

fn available(budget: &Budget<'_>) -> Statement {
    let share = budget.overall();
    if share.unavailable <= share.allowed {
        let message = format!("{} unavailable, {} allowed", share.unavailable, share.allowed);
        Statement::new(true, "WithinBudget", message)
    } else {
        Statement::new(false, "OverBudget", budget.exhausted(None).to_string())
    }
}

fn refused(wait: &Wait) -> Statement {
    Statement::new(false, wait.reason(), wait.to_string())
}

fn first_refusal(
    rollup: &Rollup<'_>,
    refusal: fn(&Report) -> &Option<Verdict>,
) -> Option<Statement> {
    let mut current =
        configured(rollup).filter(|m| !matches!(m.state, State::Unassigned | State::Ahead));
    current.find_map(|m| Some(about(m, false, refusal(m.child?.report.as_ref()?).as_ref()?)))
}

/// `Unknown`, if an agent has yet to report on the target.
fn silence(rollup: &Rollup<'_>) -> Option<Statement> {
    let is_silent = |m: &&Member<'_>| {
        m.state == State::Unassigned || m.child.is_none_or(|c| c.report.is_none())
    };
    let member = configured(rollup).find(is_silent)?;
    Some(Statement::unknown(format!("{}: its agent has not reported", member.node.name)))
}
