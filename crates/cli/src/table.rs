//! Lines of styled text, and columns as kubectl prints them.

use std::fmt::{self, Display};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::output::printable;

const GAP: usize = 3;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn new(text: impl Display, style: Style) -> Self {
        Self { text: printable(text), style }
    }

    pub(crate) fn plain(text: impl Display) -> Self {
        Self::new(text, Style::new())
    }

    fn width(&self) -> usize {
        self.text.width()
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Page {
    lines: Vec<Vec<Cell>>,
}

impl Page {
    pub(crate) fn line(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.lines.push(cells.into_iter().collect());
    }

    pub(crate) fn text(&mut self, text: impl Display) {
        self.line([Cell::plain(text)]);
    }

    /// Adds a table, after a blank line. One with no rows is left out.
    pub(crate) fn table<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) {
        let rows: Vec<_> = [headings.map(Cell::plain)].into_iter().chain(rows).collect();
        if rows.len() == 1 {
            return;
        }
        if !self.lines.is_empty() {
            self.line([]);
        }
        let widths: [usize; N] =
            std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));
        for row in rows {
            let mut line = Vec::from(row);
            line.truncate(line.iter().rposition(|cell| cell.width() > 0).map_or(0, |i| i + 1));
            for (cell, width) in line.iter_mut().zip(widths).rev().skip(1) {
                cell.text += &" ".repeat(width + GAP - cell.width());
            }
            self.line(line);
        }
    }

    /// Breaks long lines and drops what is below the screen, so that a redraw covers it all.
    pub(crate) fn fit(&self, columns: usize, rows: usize) -> Self {
        let mut lines = Vec::new();
        for cells in &self.lines {
            let (mut line, mut room) = (Vec::new(), columns);
            for cell in cells {
                let mut rest = cell.text.as_str();
                while rest.width() > room {
                    // A line takes at least one character, however narrow the screen.
                    let starts = rest.char_indices().map(|(at, _)| at).chain([rest.len()]);
                    let fitting = starts.skip(1).enumerate().take_while(|&(count, end)| {
                        rest[..end].width() <= room || (count == 0 && room >= columns)
                    });
                    let end = fitting.last().map_or(0, |(_, end)| end);
                    line.push(Cell::new(&rest[..end], cell.style));
                    lines.push(std::mem::take(&mut line));
                    (rest, room) = (&rest[end..], columns);
                }
                room -= rest.width();
                line.push(Cell::new(rest, cell.style));
            }
            lines.push(line);
        }
        lines.truncate(rows);
        Self { lines }
    }

    pub(crate) fn height(&self) -> usize {
        self.lines.len()
    }
}

impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, line) in self.lines.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            line.iter().try_for_each(|Cell { text, style }| write!(f, "{style}{text}{style:#}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_a_page_fits_its_screen() {
        let mut page = Page::default();
        page.table(["A", "B"], [["ééé", "x\x1b\ny"], ["b", ""]].map(|row| row.map(Cell::plain)));
        assert_eq!(page.to_string(), "A     B\nééé   x  y\nb");
        assert_eq!(page.fit(7, 3).to_string(), "A     B\nééé   x\n  y");
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        let mut page = Page::default();
        page.table(["A", "B"], [["東京", "x"].map(Cell::plain)]);
        assert_eq!(page.to_string(), "A      B\n東京   x");
        assert!(page.fit(3, 9).to_string().ends_with("東\n京 \n  x"));
    }
}
