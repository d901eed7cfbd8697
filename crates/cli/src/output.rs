//! Results go to standard output, warnings and errors to standard error.

use std::fmt::Display;

use anstream::{eprintln, print, println};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use serde::Serialize;

use crate::redact;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BUSY: Style = AnsiColor::Cyan.on_default();
pub(crate) const HELD: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Output {
    /// Print the result as data
    #[arg(short = 'o', long = "output", global = true, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Output {
    pub(crate) fn is_text(self) -> bool {
        self.format.is_none()
    }

    /// Prints `data` if a format was asked for, and else `text`.
    pub(crate) fn print(self, data: &impl Serialize, text: impl Display) -> Result<()> {
        match self.format {
            None => println!("{text}"),
            Some(Format::Json) => println!("{}", serde_json::to_string_pretty(data)?),
            Some(Format::Yaml) => print!("---\n{}", serde_saphyr::to_string(data)?),
        }
        Ok(())
    }
}

pub(crate) fn warn(message: impl Display) {
    eprintln!("{HELD}warning:{HELD:#} {}", redact::text(&printable(message)));
}

pub(crate) fn error(message: impl Display) {
    eprintln!("{BAD}error:{BAD:#} {}", redact::text(&printable(message)));
}

/// Replaces control characters, so that text from a node or a catalog cannot send escape codes.
pub(crate) fn printable(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
