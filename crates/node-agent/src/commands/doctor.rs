//! Checks a host, and says what to fix. It changes no slot and no variable.

use std::path::Path;

use anyhow::{Result, bail};
use osupgrade_boot::{Finding, Severity};

use crate::{failure::Failure, host::System};

pub fn doctor(config: &Path) -> Result<()> {
    let findings =
        System::load(config).map_or_else(|failure| vec![error(failure)], |system| examine(&system));
    for Finding { severity, message } in &findings {
        let mark = match severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Hazard(_) => "hazard",
            Severity::Error(_) => "error",
        };
        println!("{mark:<8} {message}");
    }
    match findings.iter().filter(|finding| finding.reason().is_some()).count() {
        0 => Ok(()),
        1 => bail!("this host cannot be upgraded until that fault is fixed"),
        faults => bail!("this host cannot be upgraded until those {faults} faults are fixed"),
    }
}

fn examine(system: &System) -> Vec<Finding> {
    if let Err(failure) = system.layout() {
        return vec![error(failure)];
    }
    let running = |version| Finding::ok(format!("the running version is {version}"));
    let mut findings = vec![system.version().map_or_else(error, running)];

    match system.lock().map_err(Failure::from).and_then(|lock| system.inspect(&lock)) {
        Ok(found) => findings.extend(found),
        Err(failure) => findings.push(error(failure)),
    }
    findings.extend(system.disk().ok().and_then(|disk| system.inspect_idle_content(&disk)));
    findings.push(match (system.stager(), system.config.trusted_keys.len()) {
        (Err(failure), _) => error(failure),
        (Ok(_), 0) => Finding::warning(
            "no trustedKeys are set here: unless the chart sets some, unsigned images are accepted",
        ),
        (Ok(_), keys) => Finding::ok(format!("images must be signed; trusted keys: {keys}")),
    });
    if system.config.health_command.is_some() {
        let passes = |()| Finding::ok("healthCommand passes");
        findings.push(system.check_health().map_or_else(Finding::warning, passes));
    }
    findings
}

fn error(Failure { reason, message }: Failure) -> Finding {
    Finding { severity: Severity::Error(reason.to_string()), message }
}
