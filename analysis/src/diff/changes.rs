//! Sums each run by name, and says which sums differ by more than the noise.

use std::collections::BTreeMap;

use kernspan_model::kernel::{marker_row, work_row};
use kernspan_model::request::{Class, Request, RequestFinder};
use kernspan_model::{Folded, Role, Text, keys};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::blocks::{Blocks, LEAST_CALLS};
use crate::durations::Durations;
use crate::explain::source::{Input, Reader};
use crate::text::count;

/// A change within so many standard errors is noise. It is wide since there are hundreds of rows.
const ERRORS: f64 = 3.5;
/// So is one within this part, which no two runs agree on, however long they are.
const LEAST_CHANGE: f64 = 0.02;
/// Calls for each request that differ by less than this part are the same.
const LEAST_CALLS_CHANGE: f64 = 0.1;
/// A change of less than this part of a request's time fails no limit.
const LEAST_WEIGHT: f64 = 0.001;
/// Names that are made at run time could be endless.
const MAX_ROWS: usize = 100_000;

/// The changes from run A to run B. `--json` prints it, so its names last.
#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    /// How many requests each has.
    pub requests: [u64; 2],
    /// Changes before the rest, and then by what they add to or take from a request.
    pub rows: Vec<Change>,
    /// What to know when reading it.
    pub notes: Vec<String>,
    /// The median request of A.
    #[serde(skip)]
    pub typical_ns: u64,
}

/// A marker, kernel or copy in both runs.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// `marker`, `kernel` or `copy`.
    pub kind: &'static str,
    /// Its domain, or `kernspan.gpu`.
    pub domain: String,
    /// Its name.
    pub name: String,
    /// Such as `add`, where kernels of one name do several things. Otherwise it is empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operation: String,
    /// What became of it.
    pub verdict: Verdict,
    /// In run A.
    pub a: Option<Calls>,
    /// In run B.
    pub b: Option<Calls>,
    /// By how much a call is longer in B.
    pub change_percent: Option<f64>,
    /// How much of a change could be chance, if there are calls enough to tell.
    pub noise_percent: Option<f64>,
    /// What it adds to a request, by the length and the number of its calls.
    pub per_request_ns: i64,
}

/// The calls of one name in one run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Calls {
    /// How many were compared.
    pub calls: u64,
    /// How many a request has.
    pub calls_per_request: f64,
    /// How long one takes.
    pub each_ns: u64,
}

/// What became of a marker, kernel or copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A call takes longer, beyond the noise.
    Slower,
    /// A call takes less, beyond the noise.
    Faster,
    /// A call takes as long, and a request has more.
    MoreCalls,
    /// A call takes as long, and a request has fewer.
    FewerCalls,
    /// Only B has it.
    Added,
    /// Only A has it.
    Removed,
    /// Any change is within the noise.
    Same,
    /// There are too few calls to tell a change from noise.
    TooFew,
}

/// The kind, the domain, the name and the operation.
type RowKey = (&'static str, Text, Text, Text);

#[derive(Default)]
struct Row {
    blocks: Blocks,
    /// Whether only the requests that were kept with their detail have it.
    is_detail: bool,
}

/// One run, summed.
#[derive(Default)]
pub struct Run {
    rows: FxHashMap<RowKey, Row>,
    requests: u64,
    /// Those whose detail is in the rows.
    detailed: u64,
    typical_ns: u64,
    folded: u64,
    left_out: u64,
}

impl Run {
    /// Reads it twice.
    pub fn read(read: &mut Reader<'_>) -> Result<Self, String> {
        let (mut input, mut finder) = (Input::new(read), RequestFinder::default());
        // For each class: the durations of its requests, and how many were kept though ordinary.
        let mut classes = BTreeMap::<Class, (Durations, u64)>::new();
        // The detail of requests that were kept for being slow would make all seem slower.
        let (mut roots, mut outliers, mut is_tail_sampled) =
            (FxHashSet::default(), FxHashSet::default(), false);
        let mut count = |request: Request| {
            let (durations, kept) = classes.entry(request.class).or_default();
            durations.add(request.duration());
            is_tail_sampled |= request.kept.is_some();
            *kept += u64::from(request.kept.is_some() && !request.is_kept_as_outlier());
            outliers.extend(request.is_kept_as_outlier().then_some(request.key.0));
            roots.extend((roots.len() < MAX_ROWS).then_some((
                "marker",
                request.scope,
                marker_row(&request.name).unwrap_or(request.name),
                Text::default(),
            )));
        };
        input.each(|process, span| finder.add(process.number, span, &mut count))?;
        finder.finish(count);
        let (durations, kept) = classes.split_off(&Class::Library).pop_last().unwrap_or_default().1;
        let mut run = Self {
            requests: durations.count(),
            detailed: if is_tail_sampled { kept } else { durations.count() },
            typical_ns: durations.times().p50_ns,
            ..Self::default()
        };
        input.each(|_, span| {
            let kind = match Role::of(span) {
                Role::Marker if span.scope != keys::BATCH_SCOPE => "marker",
                // Only a few requests have them, so they would seem to be rare.
                Role::Work(work) if work.is_in_window && !work.is_step() => return,
                Role::Work(work) if work.is_copy() => "copy",
                Role::Work(_) => "kernel",
                _ => return,
            };
            if kind == "marker" && !span.attributes.is_empty() {
                run.folded = run.folded.saturating_add(Folded::read(span).spans);
            }
            let (name, operation) = work_row(span);
            let name = marker_row(name).unwrap_or_else(|| name.clone());
            let key = (kind, span.scope.clone(), name, operation.cloned().unwrap_or_default());
            if run.rows.len() >= MAX_ROWS && !run.rows.contains_key(&key) {
                return run.left_out += 1;
            }
            let is_detail =
                is_tail_sampled && !keys::is_phase(&span.scope) && !roots.contains(&key);
            if !(is_detail && outliers.contains(&span.context.trace)) {
                let row = run.rows.entry(key).or_default();
                row.blocks.add(span.duration());
                row.is_detail = is_detail;
            }
        })?;
        Ok(run)
    }

    /// Whether it has no marker and no device work.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// With the standard error of the length of a call.
    fn calls(&self, row: &Row) -> (Calls, f64) {
        let requests = if row.is_detail { self.detailed } else { self.requests };
        let (calls, (each, error)) = (row.blocks.calls, row.blocks.each());
        let calls_per_request = calls as f64 / requests.max(1) as f64;
        (Calls { calls, calls_per_request, each_ns: each.round() as u64 }, error)
    }
}

impl Diff {
    /// From `a` to `b`.
    pub fn new(a: &Run, b: &Run) -> Self {
        let mut pairs = BTreeMap::<&RowKey, [Option<(Calls, f64)>; 2]>::new();
        let mut notes = Vec::new();
        for (side, (run, letter)) in [(a, 'A'), (b, 'B')].into_iter().enumerate() {
            for (key, row) in &run.rows {
                pairs.entry(key).or_default()[side] = Some(run.calls(row));
            }
            if run.folded > 0 {
                notes.push(format!(
                    "{letter} has {} folded spans. Its operators and kernels are those of {} ordinary requests.",
                    count(run.folded),
                    count(run.detailed)
                ));
            }
            if run.left_out > 0 {
                let spans = count(run.left_out);
                notes.push(format!("{letter} has too many names, and {spans} spans are left out."));
            }
        }
        let has_requests = a.requests > 0 && b.requests > 0;
        let mut rows: Vec<_> =
            pairs.into_iter().map(|(key, pair)| Change::of(key, pair, has_requests)).collect();
        rows.sort_by_key(|row| (!row.is_change(), !row.per_request_ns.unsigned_abs()));
        Self { requests: [a.requests, b.requests], rows, notes, typical_ns: a.typical_ns }
    }

    /// Those that are slower beyond the noise and by more than `percent`, and matter to a request.
    pub fn over(&self, percent: f64) -> impl Iterator<Item = &Change> {
        self.rows.iter().filter(move |row| {
            let growth = row.a.zip(row.b).map_or(0.0, |(a, b)| {
                b.each_ns.saturating_sub(a.each_ns) as f64 * b.calls_per_request
            });
            row.verdict == Verdict::Slower
                && row.change_percent.is_some_and(|change| change > percent)
                && growth >= LEAST_WEIGHT * self.typical_ns as f64
        })
    }
}

impl Change {
    fn of(
        (kind, domain, name, operation): &RowKey,
        pair: [Option<(Calls, f64)>; 2],
        has_requests: bool,
    ) -> Self {
        let [a, b] = pair.map(|side| side.map(|(calls, _)| calls));
        let load =
            |side: Option<Calls>| side.map_or(0.0, |it| it.each_ns as f64 * it.calls_per_request);
        let (mut change, mut noise) = (None, None);
        let verdict = match pair {
            [None, _] => Verdict::Added,
            [_, None] => Verdict::Removed,
            [Some((a, a_error)), Some((b, b_error))] => {
                let base = a.each_ns.max(1) as f64;
                let change = *change.insert((b.each_ns as f64 - a.each_ns as f64) / base);
                let is_sure = a.calls.min(b.calls) >= LEAST_CALLS;
                noise = is_sure.then(|| (ERRORS * a_error.hypot(b_error) / base).max(LEAST_CHANGE));
                // A count is as unsure as its root, at worst, and that of a rare name tells nothing.
                let chance = 1.0 / (a.calls.max(b.calls) as f64).sqrt();
                let least = 1.0 + LEAST_CALLS_CHANGE.max(2.0 * chance);
                let ratio =
                    if has_requests { b.calls_per_request / a.calls_per_request } else { 1.0 };
                match noise {
                    None => Verdict::TooFew,
                    Some(noise) if change > noise => Verdict::Slower,
                    Some(noise) if change < -noise => Verdict::Faster,
                    _ if ratio > least => Verdict::MoreCalls,
                    _ if ratio < 1.0 / least => Verdict::FewerCalls,
                    _ => Verdict::Same,
                }
            }
        };
        Self {
            kind,
            domain: domain.to_string(),
            name: name.to_string(),
            operation: operation.to_string(),
            verdict,
            a,
            b,
            change_percent: change.map(|part| 100.0 * part),
            noise_percent: noise.map(|part| 100.0 * part),
            per_request_ns: (load(b) - load(a)) as i64,
        }
    }

    pub(super) fn is_change(&self) -> bool {
        !matches!(self.verdict, Verdict::Same | Verdict::TooFew)
    }
}
