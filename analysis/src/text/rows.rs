//! A table, and which rows of a long list it shows.

use super::units::{count, duration, share};

/// The first by another column ranks with the fifth of the list, the second with the tenth, and so on.
const OTHER_COLUMNS: usize = 5;

/// A table. Its first column names the rows.
#[derive(Debug)]
pub struct Table {
    /// What it shows.
    pub title: String,
    /// Its columns.
    pub columns: Vec<Column>,
    /// Its rows.
    pub rows: Vec<Row>,
}

/// A column of a [`Table`].
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// Its heading.
    pub title: &'static str,
    /// Where room is short, the columns with the highest of these go first. Zero stays.
    pub spare: u8,
}

/// A row of a [`Table`].
#[derive(Debug)]
pub enum Row {
    /// The heading of the rows that follow.
    Group(String),
    /// A cell for each column.
    Cells(Vec<Cell>),
    /// Says what is left out.
    Remark(String),
}

/// A cell of a [`Row`].
#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// What it shows.
    pub text: String,
    /// What it is sorted by, if it is a figure. Otherwise zero.
    pub value: u64,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, value: 0 }
    }
}

impl Cell {
    pub(crate) fn time(ns: u64) -> Self {
        Self { text: duration(ns), value: ns }
    }

    pub(crate) fn count(value: u64) -> Self {
        Self { text: count(value), value }
    }

    pub(crate) fn share(part: u64, whole: u64) -> Self {
        Self { text: share(part, whole), value: (1e9 * part as f64 / whole.max(1) as f64) as u64 }
    }

    /// Empty if its value is zero.
    pub(crate) fn if_any(self) -> Self {
        if self.value == 0 { Self::default() } else { self }
    }
}

pub(crate) fn table(title: &str, columns: &[(&'static str, u8)], rows: Vec<Row>) -> Option<Table> {
    let columns = columns.iter().map(|&(title, spare)| Column { title, spare }).collect();
    (!rows.is_empty()).then(|| Table { title: title.to_owned(), columns, rows })
}

/// For each row, whether it is among the `limit` to show: the first ones, and those that lead in
/// any column. An operator that only launches is last by its own time, and first by the device's.
pub(super) fn choose(rows: &[Vec<Cell>], limit: usize) -> Vec<bool> {
    let mut ranks = Vec::from_iter(1..=rows.len());
    let columns = if rows.len() > limit { rows[0].len() } else { 0 };
    for column in 0..columns {
        let mut order = Vec::from_iter((0..rows.len()).filter(|row| rows[*row][column].value > 0));
        order.sort_by_key(|row| !rows[*row][column].value);
        for (place, row) in (1..).zip(order) {
            ranks[row] = ranks[row].min(place * OTHER_COLUMNS);
        }
    }
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|row| (ranks[*row], !row));
    let mut chosen = vec![false; rows.len()];
    order.into_iter().take(limit).for_each(|row| chosen[row] = true);
    chosen
}

/// Those that [`choose`] takes as rows, and a remark on the rest.
pub(crate) fn top<T>(
    items: &[T],
    limit: usize,
    total_ns: impl Fn(&T) -> u64,
    cells: impl Fn(&T) -> Vec<Cell>,
) -> Vec<Row> {
    let all = Vec::from_iter(items.iter().map(cells));
    let (mut rows, mut rest_ns) = (Vec::new(), 0u64);
    for ((is_chosen, cells), item) in choose(&all, limit).into_iter().zip(all).zip(items) {
        match is_chosen {
            true => rows.push(Row::Cells(cells)),
            false => rest_ns = rest_ns.saturating_add(total_ns(item)),
        }
    }
    let rest = (items.len() - rows.len()) as u64;
    let remark = || Row::Remark(format!("and {} more, with {}", count(rest), duration(rest_ns)));
    rows.extend((rest > 0).then(remark));
    rows
}
