//! A row for each request, and their counts by cause.
//!
//! Where there are too many rows, a sample stays, and the others are counted by time and latency.

use std::hash::BuildHasher;
use std::sync::Arc;

use kernspan_model::intervals::Interval;
use kernspan_model::request::{Class, Details, Failure, Request};
use kernspan_model::{SpanKey, Text};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::durations::Durations;
use crate::explain::{Cause, recorded_kind};
use crate::survey::Judged;

pub(super) const MAX_ROWS: usize = 50_000;
/// Further causes count as unexplained, and further errors as one.
const MAX_CAUSES: usize = 500;
const MAX_CELLS: usize = 30_000;
const MAX_COLUMNS: u64 = 512;

/// A request's duration, its time to first token, and its longest and its mean gap between tokens.
pub type Latencies<T> = [T; 4];

/// A request in a list.
#[derive(Clone, Debug)]
pub struct RequestRow {
    /// Its root.
    pub key: SpanKey,
    /// The [`Group::number`](super::Group::number) of its name.
    pub group: usize,
    /// The name of its root.
    pub name: Text,
    /// What it stands for.
    pub class: Class,
    /// When it began, and when it or its device work ended.
    pub time: Interval,
    /// Zero for those that it does not have.
    pub latencies: Latencies<u64>,
    /// As `explain` has it, or zero if there is nothing to compare it with.
    pub typical_ns: u64,
    /// Zero unless it is unusual.
    pub extra_ns: u64,
    /// The wait for tokens that has that extra time, if the whole request does not.
    pub wait: Option<&'static str>,
    /// Its first cause, in [`Index::causes`].
    pub cause: Option<usize>,
    /// Its failure, in the same.
    pub failure: Option<usize>,
    /// Its fields.
    pub details: Option<Arc<Details>>,
    /// The lower, the longer it stays in the sample.
    luck: u64,
}

impl RequestRow {
    pub(super) fn new(request: &Request, group: usize) -> Self {
        let first = request.generation.as_ref().and_then(|it| Some((it, it.first_token?)));
        let waits = first.map_or([0; 3], |(generation, first)| {
            let gaps = generation.tokens[1].saturating_sub(1);
            [
                first.saturating_sub(request.start),
                generation.longest_gap.map_or(0, |(start, end)| end - start),
                request.root_end.saturating_sub(first).checked_div(gaps).unwrap_or(0),
            ]
        });
        let luck = FxBuildHasher.hash_one(FxBuildHasher.hash_one(request.key));
        Self {
            key: request.key,
            group,
            name: request.name.clone(),
            class: request.class,
            time: request.time(),
            latencies: [request.duration(), waits[0], waits[1], waits[2]],
            typical_ns: 0,
            extra_ns: 0,
            wait: None,
            cause: None,
            failure: None,
            details: request.details.clone(),
            // A server has many steps for each request, and those matter less.
            luck: luck >> if request.class == Class::Request { 4 } else { 0 },
        }
    }

    /// A slice of unmarked work ends where it was cut, so it is never slow.
    pub(super) fn judged(judged @ Judged { request, verdict }: &Judged, group: usize) -> Self {
        let mut row = Self::new(request, group);
        if request.class != Class::Unmarked {
            row.typical_ns = verdict.typical_ns as u64;
            if judged.is_unusual() {
                row.extra_ns = (judged.extra_ns() as u64).max(1);
                row.wait = verdict.focus(request).map(|it| it.wait.name);
            }
        }
        row
    }
}

/// What is wrong with a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Trouble {
    /// It was unusual for its kind.
    #[default]
    Slow,
    /// One of its spans failed, and it went on.
    Error,
    /// Its root or a generation failed.
    Failed,
}

/// The requests of one name that have one first cause, or one error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CauseCount {
    /// Their [`Group::number`](super::Group::number).
    pub group: usize,
    /// What befell them.
    pub trouble: Trouble,
    /// The kind of cause in words, or where they failed. It is empty for those that were not explained.
    pub title: Text,
    /// The cause's name, or the first of their errors.
    pub name: String,
    /// The usual cure.
    pub hint: &'static str,
    /// How many they are.
    pub requests: u64,
    /// All their extra time.
    pub extra_ns: u64,
}

/// The requests that have no row, by when they began and how long they took.
#[derive(Clone, Debug, Default)]
pub struct Density {
    /// A column is 2 to the power of this in nanoseconds.
    pub shift: u32,
    /// By group, the index in [`Latencies`], the column, and the latency in eighths of a power of two.
    pub cells: FxHashMap<(usize, usize, u64, u32), u64>,
    starts: Option<Interval>,
}

impl Density {
    fn add(&mut self, row: &RequestRow) {
        let start = row.time.0;
        let (first, last) = self.starts.unwrap_or((start, start));
        let (first, last) = *self.starts.insert((first.min(start), last.max(start)));
        while self.shift < 63
            && ((last - first) >> self.shift > MAX_COLUMNS || self.cells.len() > MAX_CELLS)
        {
            self.shift += 1;
            for ((group, latency, column, level), count) in std::mem::take(&mut self.cells) {
                *self.cells.entry((group, latency, column / 2, level)).or_default() += count;
            }
        }
        cells_of(row, self.shift).for_each(|cell| *self.cells.entry(cell).or_default() += 1);
    }
}

fn cells_of(row: &RequestRow, shift: u32) -> impl Iterator<Item = (usize, usize, u64, u32)> {
    let known = row.latencies.iter().enumerate().filter(|(at, ns)| *at == 0 || **ns > 0);
    known.map(move |(at, ns)| {
        (row.group, at, row.time.0 >> shift, ((*ns as f32).log2() * 8.0) as u32)
    })
}

/// Every request, as a row or in the density.
#[derive(Clone, Debug, Default)]
pub struct Index {
    /// In no order.
    pub rows: Vec<RequestRow>,
    /// The others.
    pub density: Density,
    /// These count all requests.
    pub causes: Vec<CauseCount>,
    places: FxHashMap<CauseCount, usize>,
    /// A row with more than this is not in the sample.
    most_luck: Option<u64>,
}

impl Index {
    /// Counts a slow request under `cause`, or else under the one that was recorded with it. One that
    /// failed counts only as that, since its wait for the failure seldom has a cause of its own.
    pub(super) fn count_cause(&mut self, row: &mut RequestRow, cause: Option<&Cause>) {
        if row.details.as_deref().is_some_and(Details::has_failed) {
            return;
        }
        let recorded = || {
            let cause = row.details.as_ref()?.cause.as_ref()?;
            let (kind, name) = cause.split_once(": ").unwrap_or((cause, ""));
            Some(match recorded_kind(kind, name) {
                Some(kind) => (kind.title().into(), name.to_owned(), kind.hint()),
                None => (kind.to_owned().into(), name.to_owned(), ""),
            })
        };
        let found = cause.map(|it| (it.kind.title().into(), it.name.clone(), it.kind.hint()));
        let (title, name, hint) = found.or_else(recorded).unwrap_or_default();
        let key = CauseCount { group: row.group, title, name, hint, ..CauseCount::default() };
        row.cause = Some(self.count(key, None, row.extra_ns));
    }

    /// Counts a request under its error, if it has one.
    pub(super) fn count_failure(&mut self, row: &mut RequestRow) {
        let failure = row.details.as_ref().and_then(|it| it.failure.as_ref());
        let Some(failure @ Failure { span, is_fatal, .. }) = failure else { return };
        let (trouble, verb) =
            if *is_fatal { (Trouble::Failed, "Failed") } else { (Trouble::Error, "Error") };
        let (title, hint) = match failure.message {
            Some(_) => (format!("{verb} in {span}"), ""),
            None => (
                "Never ended".to_owned(),
                "If the process did not stop on purpose, see its log and its exit status.",
            ),
        };
        let message = failure.text();
        // Errors that differ only in an id or a size are one. In `HTTP 500`, the number is the error.
        let is_code = message.split(' ').nth(2).is_none();
        let words =
            message.split(' ').filter(|it| is_code || !it.contains(|it: char| it.is_ascii_digit()));
        let (title, name) = (title.into(), words.collect());
        let key = CauseCount { group: row.group, title, name, hint, ..CauseCount::default() };
        let message = message.to_owned();
        row.failure = Some(self.count(CauseCount { trouble, ..key }, Some(message), 0));
    }

    fn count(&mut self, mut key: CauseCount, mut name: Option<String>, extra_ns: u64) -> usize {
        if self.causes.len() >= MAX_CAUSES && !self.places.contains_key(&key) {
            let CauseCount { group, trouble, .. } = key;
            let title = if trouble == Trouble::Slow { "" } else { "Other errors" }.into();
            (key, name) = (CauseCount { group, trouble, title, ..CauseCount::default() }, None);
        }
        let place = *self.places.entry(key).or_insert_with_key(|key| {
            let name = name.unwrap_or_else(|| key.name.clone());
            self.causes.push(CauseCount { name, ..key.clone() });
            self.causes.len() - 1
        });
        let count = &mut self.causes[place];
        count.requests += 1;
        count.extra_ns = count.extra_ns.saturating_add(extra_ns);
        place
    }

    /// With `is_pinned`, it stays whatever its luck.
    #[inline]
    pub(super) fn add(&mut self, mut row: RequestRow, is_pinned: bool) {
        if row.cause.or(row.failure).is_some() {
            row.luck >>= 24;
        }
        match is_pinned || self.most_luck.is_none_or(|most| row.luck <= most) {
            true => self.rows.push(row),
            false => self.density.add(&row),
        }
    }

    /// Lists again a request that the sample has lost.
    pub(super) fn restore(&mut self, row: RequestRow) {
        for cell in cells_of(&row, self.density.shift) {
            if let Some(count @ 2..) = self.density.cells.remove(&cell) {
                self.density.cells.insert(cell, count - 1);
            }
        }
        self.rows.push(row);
    }

    /// Leaves a sample of so many rows, and those that are pinned.
    pub(super) fn thin(&mut self, count: usize, is_pinned: impl Fn(&SpanKey) -> bool) {
        if self.rows.len() > count {
            let mut lucks = Vec::from_iter(self.rows.iter().map(|row| row.luck));
            let most = lucks.select_nth_unstable(count).1.saturating_sub(1);
            self.most_luck = Some(most.min(self.most_luck.unwrap_or(most)));
            let unlucky = self.rows.extract_if(.., |row| row.luck > most && !is_pinned(&row.key));
            unlucky.for_each(|row| self.density.add(&row));
        }
    }
}

/// Adds those that `row` has.
#[inline]
pub(super) fn add_latencies(sums: &mut Latencies<Durations>, row: &RequestRow) {
    sums[0].add(row.latencies[0]);
    for (sum, ns) in sums.iter_mut().zip(row.latencies).skip(1).filter(|(_, ns)| *ns > 0) {
        sum.add(ns);
    }
}
