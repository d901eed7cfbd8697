//! What the benchmarks found, as the table of docs/performance.md.

use std::fmt;

/// One figure of ours, beside its peers from the same run.
pub(super) struct Row {
    what: String,
    ours: String,
    beside: Vec<String>,
    target: Option<(String, bool)>,
}

impl Row {
    pub(super) fn new(what: impl Into<String>, ours: impl Into<String>) -> Self {
        Self { what: what.into(), ours: ours.into(), beside: Vec::new(), target: None }
    }

    pub(super) fn beside(mut self, peer: impl Into<String>) -> Self {
        self.beside.push(peer.into());
        self
    }

    pub(super) fn target(self, target: impl Into<String>, met: bool) -> Self {
        Self { target: Some((target.into(), met)), ..self }
    }

    pub(super) fn misses_its_target(&self) -> bool {
        matches!(self.target, Some((_, false)))
    }
}

/// Markdown.
pub(super) struct Table<'a>(pub &'a [Row]);

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| what | osupgrade | in the same run | target |\n|---|---|---|---|")?;
        for Row { what, ours, beside, target } in self.0 {
            let target = match target {
                Some((target, true)) => format!("{target}: met"),
                Some((target, false)) => format!("{target}: **missed**"),
                None => String::new(),
            };
            writeln!(f, "| {what} | {ours} | {} | {target} |", beside.join("; "))?;
        }
        Ok(())
    }
}

pub(super) fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
