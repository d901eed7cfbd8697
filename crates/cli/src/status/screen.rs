//! Where a watch is shown: redrawn in place on a terminal, and a line for each change elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;

use anstream::println;
use anyhow::Result;
use kube::ResourceExt;
use osupgrade_api::{OSUpgrade, UpgradePhase};
use terminal_size::{Height, Width, terminal_size};

use super::nodes::NodeRow;
use super::view;
use crate::output::{HELD, Output};
use crate::redact;
use crate::table::{Cell, Page};

pub(super) struct Screen {
    output: Output,
    all: bool,
    /// Whether the output is a terminal, on which the page is redrawn in place.
    redraws: bool,
    /// The page that is on the terminal, or in other output the last headline that was printed.
    shown: Page,
    /// The state that was last printed for each node.
    states: HashMap<String, String>,
    phase: Option<UpgradePhase>,
    resource_version: Option<String>,
}

impl Screen {
    pub(super) fn new(output: Output, all: bool) -> Self {
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let redraws = output.is_text() && std::io::stdout().is_terminal() && !dumb;
        Self {
            output,
            all,
            redraws,
            shown: Page::default(),
            states: HashMap::new(),
            phase: None,
            resource_version: None,
        }
    }

    pub(super) fn update(
        &mut self,
        upgrade: &OSUpgrade,
        rows: &[NodeRow],
        watch_error: Option<&str>,
    ) -> Result<()> {
        if !self.output.is_text() {
            if std::mem::replace(&mut self.resource_version, upgrade.resource_version())
                != self.resource_version
            {
                self.output.print(&redact::upgrade(upgrade), "")?;
            }
            return Ok(());
        }
        let mut page = if self.redraws {
            view::page(upgrade, rows, self.all)
        } else {
            view::headline(upgrade)
        };
        if let Some(watch_error) = watch_error {
            page.line([Cell::new(watch_error, HELD)]);
        }
        if self.redraws {
            let (Width(columns), Height(lines)) =
                terminal_size().unwrap_or((Width(80), Height(24)));
            page = page.fit(columns.into(), usize::from(lines).saturating_sub(1));
        } else {
            self.log_changes(rows);
            // While nodes are at work, their own lines say all that the headline would.
            let phase = upgrade.status.as_ref().and_then(|status| status.phase);
            let before = std::mem::replace(&mut self.phase, phase);
            if (before, watch_error) == (phase, None) && phase == Some(UpgradePhase::Progressing) {
                return Ok(());
            }
        }
        if page != self.shown {
            self.erase();
            println!("{page}");
            self.shown = page;
        }
        Ok(())
    }

    fn log_changes(&mut self, rows: &[NodeRow]) {
        for row in rows {
            if self.states.insert(row.node.clone(), row.state.clone()).as_ref() != Some(&row.state)
            {
                let mut line = Page::default();
                let why = if row.message.is_empty() { "" } else { ": " };
                let why = Cell::plain(format!("{why}{}", row.message));
                line.line([Cell::plain(format!("  {} ", row.node)), view::state(row), why]);
                println!("{line}");
            }
        }
    }

    /// Prints the final page in full, even if it is taller than the terminal.
    pub(super) fn finish(&self, upgrade: &OSUpgrade, rows: &[NodeRow]) {
        if self.output.is_text() {
            self.erase();
            let gap = if self.redraws { "" } else { "\n" };
            println!("{gap}{}", view::page(upgrade, rows, self.all));
        }
    }

    fn erase(&self) {
        if self.redraws && self.shown.height() > 0 {
            // Moves the cursor up and clears to the end of the screen. It bypasses anstream, which
            // would drop these escape codes under NO_COLOR.
            print!("\x1b[{}F\x1b[J", self.shown.height());
        }
    }
}
