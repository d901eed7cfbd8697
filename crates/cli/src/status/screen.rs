//! Where a watch is shown: redrawn in place on a terminal, and a line for each change elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;

use anstream::println;
use anyhow::Result;
use kube::ResourceExt;
use osupgrade_api::{OSUpgrade, UpgradePhase};
use terminal_size::{Height, Width, terminal_size};

use super::nodes::Row;
use super::view;
use crate::output::{HELD, Output};
use crate::redact;
use crate::table::{Cell, Page};

pub(super) struct Screen {
    output: Output,
    all: bool,
    live: bool,
    /// What is on the terminal; or else the last headline.
    shown: Page,
    states: HashMap<String, String>,
    phase: Option<UpgradePhase>,
    version: Option<String>,
}

impl Screen {
    pub(super) fn new(output: Output, all: bool) -> Self {
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let live = output.is_text() && std::io::stdout().is_terminal() && !dumb;
        Self {
            output,
            all,
            live,
            shown: Page::default(),
            states: HashMap::new(),
            phase: None,
            version: None,
        }
    }

    pub(super) fn update(
        &mut self,
        upgrade: &OSUpgrade,
        rows: &[Row],
        trouble: Option<&str>,
    ) -> Result<()> {
        if !self.output.is_text() {
            if std::mem::replace(&mut self.version, upgrade.resource_version()) != self.version {
                self.output.print(&redact::upgrade(upgrade), "")?;
            }
            return Ok(());
        }
        let mut page =
            if self.live { view::page(upgrade, rows, self.all) } else { view::headline(upgrade) };
        if let Some(trouble) = trouble {
            page.line([Cell::new(trouble, HELD)]);
        }
        if self.live {
            let (Width(columns), Height(lines)) =
                terminal_size().unwrap_or((Width(80), Height(24)));
            page = page.fit(columns.into(), usize::from(lines).saturating_sub(1));
        } else {
            self.log_changes(rows);
            // While nodes are at work, their own lines say all that the headline would.
            let phase = upgrade.status.as_ref().and_then(|status| status.phase);
            let before = std::mem::replace(&mut self.phase, phase);
            if (before, trouble) == (phase, None) && phase == Some(UpgradePhase::Progressing) {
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

    fn log_changes(&mut self, rows: &[Row]) {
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

    /// Leaves the whole page behind, however small the terminal.
    pub(super) fn finish(&self, upgrade: &OSUpgrade, rows: &[Row]) {
        if self.output.is_text() {
            self.erase();
            let gap = if self.live { "" } else { "\n" };
            println!("{gap}{}", view::page(upgrade, rows, self.all));
        }
    }

    fn erase(&self) {
        if self.live && self.shown.height() > 0 {
            // Up, and clear to the end. Not through anstream, which drops this under NO_COLOR.
            print!("\x1b[{}F\x1b[J", self.shown.height());
        }
    }
}
