//! Checks a host, and says what to fix. It changes no slot and no variable.

use std::path::Path;

use anyhow::{Result, bail};
use osupgrade_boot::{Finding, Severity};

use crate::host::System;

pub fn doctor(config: &Path) -> Result<()> {
    let system = System::load(config);
    let findings = system.clone().map_or_else(|failure| vec![failure.into()], |s| examine(&s));
    for Finding { severity, message } in &findings {
        let mark = match severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Hazard(_) => "hazard",
            Severity::Error(_) => "error",
        };
        println!("{mark:<8} {message}");
    }
    if let Some(system) = system.ok().filter(|system| system.config.slots.is_none()) {
        super::suggest::print(&system.host)?;
    }
    match findings.iter().filter(|finding| finding.reason().is_some()).count() {
        0 => Ok(()),
        1 => bail!("this host cannot be upgraded until that fault is fixed"),
        faults => bail!("this host cannot be upgraded until those {faults} faults are fixed"),
    }
}

fn examine(system: &System) -> Vec<Finding> {
    let mut findings = system.examine();
    findings.extend(system.examine_way_back());
    if system.layout().is_ok() && system.config.health_command.is_some() {
        let passes = |()| Finding::ok("healthCommand passes");
        findings.push(system.check_health().map_or_else(Finding::warning, passes));
    }
    findings
}
