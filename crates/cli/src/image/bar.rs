//! The progress bar of `image pack`.

use std::cell::RefCell;
use std::io::IsTerminal;
use std::path::Path;

use osupgrade_image::{ImageFile, PackProgress, PackStep};
use terminal_size::{Width, terminal_size_of};
use unicode_width::UnicodeWidthChar;

use crate::output::printable;

const CELLS: usize = 20;
/// Goes to the start of the line, and erases it.
const ERASE: &str = "\r\x1b[K";

/// One line on standard error, if that is a terminal. It is erased when this is dropped.
pub(super) struct Bar<'a> {
    old_images: Vec<&'a Path>,
    /// None if nothing is to be shown.
    columns: Option<usize>,
    shown: RefCell<String>,
}

impl<'a> Bar<'a> {
    pub(super) fn new(old_images: &'a [ImageFile]) -> Self {
        let old_images = old_images.iter().map(|image| image.name.as_path()).collect();
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let columns = terminal_size_of(std::io::stderr()).map_or(80, |(Width(w), _)| w.into());
        let columns = (std::io::stderr().is_terminal() && !is_dumb).then_some(columns);
        Self { old_images, columns, shown: RefCell::default() }
    }

    pub(super) fn show(&self, progress: PackProgress) {
        let Some(columns) = self.columns else { return };
        let line = line(progress, &self.old_images, columns);
        if *self.shown.borrow() != line {
            eprint!("{ERASE}{line}");
            self.shown.replace(line);
        }
    }
}

impl Drop for Bar<'_> {
    fn drop(&mut self) {
        if !self.shown.get_mut().is_empty() {
            eprint!("{ERASE}");
        }
    }
}

/// It is narrower than the terminal, since a line that has wrapped cannot be erased.
fn line(PackProgress { step, done, total }: PackProgress, old: &[&Path], columns: usize) -> String {
    let what = match step {
        PackStep::Compressing => "compressing the image".to_owned(),
        PackStep::Reading(number) => format!("reading {}", old[number].display()),
        PackStep::Patching(number) => format!("making the patch from {}", old[number].display()),
    };
    let percent = (done.min(total) * 100 / total.max(1)) as usize;
    let line =
        printable(format!("[{:CELLS$}] {percent:3}% {what}", "#".repeat(percent * CELLS / 100)));
    let mut width = 0;
    let fits = |letter: &char| {
        width += letter.width().unwrap_or(0);
        width < columns
    };
    line.chars().take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_names_the_step_and_fits_the_terminal() {
        let progress = PackProgress { step: PackStep::Patching(1), done: 3, total: 12 };
        let old = ["v1.img", "v2.img"].map(Path::new);
        let whole = "[#####               ]  25% making the patch from v2.img";
        assert_eq!(line(progress, &old, 80), whole);
        assert_eq!(line(progress, &old, 30), whole[..29]);
    }
}
