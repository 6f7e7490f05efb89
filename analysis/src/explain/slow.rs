//! Counts the slow requests by their first causes.

use kernspan_model::request::Class;
use kernspan_model::{Text, hex};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::causes::recorded_kind;
use super::many::{MAX_EXPLAINED, explain_next};
use super::source::{Input, Reader};
use crate::Style;
use crate::baseline::Baseline;
use crate::survey::{Best, Chosen, Judged, Survey};
use crate::text::{count, duration, table, top};

/// Requests with yet other causes count as unexplained.
const MAX_CAUSES: usize = 10_000;

/// How many requests were slow, and why. `--json` prints it, so its names last.
#[derive(Debug, Default, Serialize)]
pub struct SlowRequests {
    /// How many requests there were.
    pub requests: u64,
    /// How many of those were unusual for their kind.
    pub slow_requests: u64,
    /// How many of those are in none of `slow_causes`.
    pub unexplained_requests: u64,
    /// The one with the most requests first.
    pub slow_causes: Vec<SlowCause>,
    /// Whether batch steps or operators were counted, for lack of requests.
    #[serde(skip)]
    are_steps: bool,
}

/// The slow requests that have one first cause.
#[derive(Debug, Default, Serialize)]
pub struct SlowCause {
    /// The cause's kind.
    pub kind: String,
    /// The cause's name.
    pub name: String,
    /// How many they are.
    pub requests: u64,
    /// All their extra time, also that of their other causes.
    pub extra_ns: u64,
    /// The one with the most extra time.
    pub worst_trace_id: String,
    /// Its extra time.
    pub worst_extra_ns: u64,
    /// The usual cure.
    pub hint: &'static str,
}

/// The requests of one class.
#[derive(Default)]
struct Tally {
    requests: u64,
    slow: u64,
    /// Whether any had another to be compared with.
    repeats: bool,
    /// By `kind: name`.
    causes: FxHashMap<Text, SlowCause>,
    /// The slowest of those that are yet to be explained, by their extra time.
    waiting: Best<f64>,
}

impl SlowRequests {
    /// It calls `read` again only if some slow request has no recorded cause. If that fails, the
    /// request counts as unexplained.
    pub fn read(read: &mut Reader<'_>) -> Result<Self, String> {
        let (mut input, mut survey) = (Input::new(read), Survey::default());
        let mut tallies: [Tally; Class::Request as usize + 1] = Default::default();
        let mut offer = |judged: &Judged, baseline: &Baseline| {
            tallies[judged.request.class as usize].offer(judged, baseline)
        };
        input.each(|process, span| survey.add(process, span, &mut offer))?;
        survey.finish(offer);

        // As for `explain`, steps that repeat matter more than a lone marker, and a library's own
        // ranges are no requests.
        let rank = |class: &Class| {
            let tally = &tallies[*class as usize];
            (tally.requests > 0, *class >= Class::Step, tally.repeats, *class)
        };
        let classes = [Class::InferredStep, Class::Operator, Class::Step, Class::Request];
        let class = classes.into_iter().max_by_key(rank).unwrap_or_default();
        let mut tally = std::mem::take(&mut tallies[class as usize]);
        let waiting = &mut &Vec::from_iter(tally.waiting.iter())[..];
        let explained = explain_next(waiting, &mut input, &survey, tally.requests);
        for explanation in explained.into_values() {
            if let (Some(first), Some(trace)) = (explanation.causes.first(), explanation.trace_id) {
                let cause = format!("{}: {}", first.kind.name(), first.name);
                tally.count(cause.into(), trace, explanation.extra_ns.unsigned_abs());
            }
        }
        let mut slow_causes = Vec::from_iter(tally.causes.into_values());
        slow_causes.sort_by_cached_key(|it| {
            (!it.requests, !it.extra_ns, it.kind.clone(), it.name.clone())
        });
        Ok(Self {
            requests: tally.requests,
            slow_requests: tally.slow,
            unexplained_requests: tally.slow
                - slow_causes.iter().map(|it| it.requests).sum::<u64>(),
            slow_causes,
            are_steps: class != Class::Request,
        })
    }

    /// An empty line and a table, or nothing if no request was slow.
    pub fn render(&self, style: &Style) -> String {
        let (mut out, plain) = (String::new(), anstyle::Style::new());
        if self.slow_requests == 0 {
            return out;
        }
        let noun = if self.are_steps { "steps" } else { "requests" };
        let title =
            format!("Slow {noun}: {} of {}", count(self.slow_requests), count(self.requests));
        let cells = |it: &SlowCause| {
            let cause = format!("{}: {}", it.kind, it.name);
            let cells =
                [cause, count(it.requests), duration(it.extra_ns), it.worst_trace_id.clone()];
            // As mere text they keep their order, which the hints below rely on.
            cells.map(Into::into).into()
        };
        let rows = top(&self.slow_causes, style.rows, |it| it.extra_ns, cells);
        let mut grid = String::new();
        match table(&title, &[("", 0), ("Count", 0), ("Extra", 1), ("Worst trace", 2)], rows) {
            Some(table) => table.render(&mut grid, style),
            None => style.paragraph(&mut grid, plain.bold(), &title),
        }
        // A hint is too long for a cell, so it goes under its row.
        let hints = self.slow_causes.iter().take(style.rows).map(|it| it.hint);
        let mut hints = [""].into_iter().chain(hints);
        let inner = Style { width: style.width.saturating_sub(4).max(20), ..*style };
        out.push('\n');
        for line in grid.split_inclusive('\n') {
            let mut text = String::new();
            if let Some(hint) = hints.next().filter(|hint| !hint.is_empty()) {
                inner.paragraph(&mut text, plain.dimmed(), hint);
            }
            out.push_str(line);
            out.extend(text.lines().map(|line| format!("    {line}\n")));
        }
        if self.unexplained_requests > 0 {
            let remark = format!("  left unexplained: {}", count(self.unexplained_requests));
            style.line(&mut out, plain.dimmed(), &remark);
        }
        out
    }
}

impl Tally {
    #[inline]
    fn offer(&mut self, judged: &Judged, baseline: &Baseline) {
        self.requests += 1;
        self.repeats |= judged.verdict.compared_with > 0;
        if !judged.is_unusual() {
            return;
        }
        self.slow += 1;
        let (request, extra) = (&judged.request, judged.extra_ns());
        match request.details.as_ref().and_then(|it| it.cause.clone()) {
            Some(cause) => self.count(cause, hex(request.key.0), extra as u64),
            None => _ = self.waiting.offer(MAX_EXPLAINED, extra, || Chosen::new(judged, baseline)),
        }
    }

    fn count(&mut self, cause: Text, trace: String, extra_ns: u64) {
        if self.causes.len() >= MAX_CAUSES && !self.causes.contains_key(&cause) {
            return;
        }
        let row = self.causes.entry(cause).or_insert_with_key(|cause| {
            let (kind, name) = cause.split_once(": ").unwrap_or((cause, ""));
            let hint = recorded_kind(kind, name).map_or("", |kind| kind.hint());
            SlowCause { kind: kind.to_owned(), name: name.to_owned(), hint, ..SlowCause::default() }
        });
        row.requests += 1;
        row.extra_ns = row.extra_ns.saturating_add(extra_ns);
        if (extra_ns, &trace) > (row.worst_extra_ns, &row.worst_trace_id) {
            (row.worst_extra_ns, row.worst_trace_id) = (extra_ns, trace);
        }
    }
}
