//! A report on a terminal.

mod rows;
mod tables;
mod units;

use std::fmt;

use anstyle::AnsiColor;
use comfy_table::{CellAlignment, ColumnConstraint, Width, presets};
use kernspan_probe::printable;
pub use rows::{Cell, Column, Row, Table};
pub(crate) use rows::{table, top};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
pub use units::duration;
pub(crate) use units::{bytes, count};

use crate::Report;

/// Before a name is cut shorter than this, a column is left out.
const NAME_WIDTH: usize = 20;
const GUTTER: usize = 2;

/// How text is to look.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The columns of the terminal.
    pub width: usize,
    /// Whether escape codes may be used.
    pub colour: bool,
    /// The most rows of each list.
    pub rows: usize,
}

impl Default for Style {
    fn default() -> Self {
        Self { width: 100, colour: false, rows: 15 }
    }
}

impl Style {
    pub(crate) fn line(&self, out: &mut String, look: anstyle::Style, text: &str) {
        let look = if self.colour { look } else { anstyle::Style::new() };
        out.push_str(&format!("{look}{}{look:#}\n", text.trim_end()));
    }

    /// Text that is wrapped to the width.
    pub(crate) fn paragraph(&self, out: &mut String, look: anstyle::Style, text: &str) {
        let mut grid = comfy_table::Table::new();
        grid.load_preset(presets::NOTHING).add_row([printable(text)]);
        for column in grid.column_iter_mut() {
            column.set_padding((0, 0)).set_constraint(at_most(self.width));
        }
        grid.lines().for_each(|line| self.line(out, look, &line));
    }
}

fn at_most(width: usize) -> ColumnConstraint {
    ColumnConstraint::UpperBoundary(Width::Fixed(width.try_into().unwrap_or(u16::MAX)))
}

impl Report {
    /// Its headline and notes.
    #[doc(hidden)]
    pub fn render_head(&self, style: &Style) -> String {
        let (mut out, plain) = (String::new(), anstyle::Style::new());
        let alarm = if self.incomplete { AnsiColor::Yellow.on_default() } else { plain };
        style.paragraph(&mut out, alarm.bold(), &self.headline());
        self.notes.iter().for_each(|note| style.paragraph(&mut out, alarm, &format!("- {note}")));
        out
    }

    /// Those and its tables.
    #[doc(hidden)]
    pub fn render(&self, style: &Style) -> String {
        self.render_head(style) + &self.render_tables(style)
    }

    /// Its tables, each after an empty line.
    #[doc(hidden)]
    pub fn render_tables(&self, style: &Style) -> String {
        let mut out = String::new();
        for table in self.tables(style.rows).into_iter().chain(self.idle_tables()) {
            out.push('\n');
            table.render(&mut out, style);
        }
        out
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = Style::default();
        f.write_str(
            self.render(&Style { width: f.width().unwrap_or(style.width), ..style }).trim_end(),
        )
    }
}

impl Table {
    /// Fits the width by leaving out spare columns, and by cutting names.
    pub(crate) fn render(&self, out: &mut String, style: &Style) {
        let mut grid = comfy_table::Table::new();
        grid.load_preset(presets::NOTHING).set_truncation_indicator("…");
        let titles = self.columns[1..].iter().map(|column| column.title.to_owned());
        let header = [self.title.clone()].into_iter().chain(titles).collect();
        let rows = self.rows.iter().map(|row| match row {
            Row::Group(text) => vec![printable(text)],
            Row::Remark(text) => vec![format!("  {text}")],
            Row::Cells(cells) => {
                let rest = cells[1..].iter().map(|cell| printable(&cell.text));
                [format!("  {}", printable(&cells[0].text))].into_iter().chain(rest).collect()
            }
        });
        for mut cells in [header].into_iter().chain(rows) {
            // The table wraps all of a name before it cuts it, which takes quadratic time.
            cells[0] = cut(&cells[0], style.width).into_owned();
            let mut row = comfy_table::Row::from(cells);
            row.max_height(1);
            grid.add_row(row);
        }
        // With no word to wrap at, a name is cut at the column's edge and not at its last space.
        grid.set_delimiter('\0');

        let widths: Vec<usize> =
            grid.column_max_content_widths().into_iter().map(usize::from).collect();
        let mut shown: Vec<usize> = (1..self.columns.len()).collect();
        let room = |shown: &[usize]| {
            style.width.saturating_sub(shown.iter().map(|index| widths[*index] + GUTTER).sum())
        };
        while room(&shown) < widths[0].min(NAME_WIDTH) {
            let spare = |index: &usize| self.columns[*index].spare;
            let Some(most) = shown.iter().map(spare).max().filter(|most| *most > 0) else { break };
            shown.retain(|index| spare(index) < most);
        }
        for (index, column) in grid.column_iter_mut().enumerate() {
            match index {
                0 => column.set_padding((0, 0)).set_constraint(at_most(room(&shown).max(4))),
                _ if shown.contains(&index) => {
                    column.set_cell_alignment(CellAlignment::Right);
                    column.set_padding((GUTTER as u16, 0))
                }
                _ => column.set_constraint(ColumnConstraint::Hidden),
            };
        }

        let plain = anstyle::Style::new();
        let looks = self.rows.iter().map(|row| match row {
            Row::Group(_) => AnsiColor::Cyan.on_default(),
            Row::Cells(_) => plain,
            Row::Remark(_) => plain.dimmed(),
        });
        for (line, look) in grid.lines().zip([plain.bold()].into_iter().chain(looks)) {
            style.line(out, look, &line);
        }
    }
}

/// `text` in at most `width` columns.
pub(crate) fn cut(text: &str, width: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= width || text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
