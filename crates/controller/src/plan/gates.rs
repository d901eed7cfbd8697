//! Whether an upgrade's Prometheus gates let one more node go.

use std::time::Duration;

use super::Read;
use super::draft::Draft;
use super::roster::Roster;
use super::wait::Wait;
use crate::fleet::GateQuery;

/// How soon a gate that did not pass is asked again. One that passed is asked every time.
const RETRY: Duration = Duration::from_secs(5);
/// The same after an error, for which a pass may have had to wait.
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(25);

pub(super) enum Gates {
    Open,
    Asked,
    Closed(Wait),
}

pub(super) fn check(draft: &mut Draft<'_>, roster: &Roster<'_>) -> Gates {
    // The way back must stay open while the bad release's own alerts fire.
    if roster.allows_downgrade() {
        return Gates::Open;
    }
    let mut unknown = Vec::new();
    for gate in &roster.spec.rollout.gates {
        let query = GateQuery { promql: gate.prom_ql.clone(), span: gate.for_ };
        let answer = draft.fleet.gates.get(&query).filter(|answer| match answer.passes {
            Ok(true) => answer.at == draft.clock.now(),
            Ok(false) => !draft.clock.has_elapsed(RETRY, answer.at),
            Err(_) => !draft.clock.has_elapsed(RETRY_AFTER_ERROR, answer.at),
        });
        let name = gate.name.clone();
        match answer.map(|answer| answer.passes.clone()) {
            None => unknown.push(query),
            Some(Ok(true)) => {}
            Some(Ok(false)) => return Gates::Closed(Wait::Gate { name, span: gate.for_ }),
            Some(Err(error)) => return Gates::Closed(Wait::GateError { name, error }),
        }
    }
    if unknown.is_empty() {
        return Gates::Open;
    }
    unknown.into_iter().for_each(|query| draft.ask(Read::Gate(query)));
    Gates::Asked
}
