//! Finds the request that a user asks about.

use std::ops::RangeInclusive;

use kernspan_model::request::{Class, RequestFinder, SizeFields};
use kernspan_model::{Span, TraceId, from_hex, hex};
use rustc_hash::FxHashMap;

use super::explanation::{Cause, Explanation};
use super::range;
use super::requests::explain_all;
use super::source::{Input, Reader, Source};
use crate::baseline::Baseline;
use crate::survey::{Chosen, Judged, Ranking, Survey};
use crate::text::duration;

/// So many of the next slowest are named.
const RUNNERS_UP: usize = 3;
/// Traces that begin with the given digits are counted up to this.
const MAX_MATCHES: usize = 10_000;

/// What to explain.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// A trace's id or the start of it, in lower case. The default is the request that matters most.
    pub trace: Option<String>,
    /// Requests are the markers of this name, rather than the outermost ones.
    pub name: Option<String>,
    /// The fields that hold a request's sizes, in place of `kernspan.size`.
    pub size_fields: SizeFields,
    /// A range of time, in place of a request.
    pub range: Option<[Moment; 2]>,
    /// The process whose range it is. The default is the one that launches most.
    pub pid: Option<u32>,
}

/// A time, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Since the Unix epoch.
    Unix(u64),
    /// Since the start of the first span.
    Offset(u64),
}

/// Answers `question` from the spans that `read` gives, or says why it cannot.
pub fn explain(question: &Question, read: &mut Reader<'_>) -> Result<Explanation, String> {
    let mut explanation = explain_alone(question, read)?;
    // A step that cannot be explained leaves the request's own causes.
    let _ = go_into_steps(&mut [&mut explanation], &mut Input::new(read));
    Ok(explanation)
}

/// Where a request's first cause is a batch step that was unusual, gives it that step's causes.
pub(super) fn go_into_steps(
    requests: &mut [&mut Explanation],
    source: &mut dyn Source,
) -> Result<(), String> {
    let step_of = |request: &Explanation| {
        from_hex(request.causes.first().filter(|it| it.is_in_step)?.trace_id.as_deref()?)
    };
    let mut steps =
        Matches::from_iter(requests.iter().filter_map(|it| step_of(it)).map(|id| (id, None)));
    if steps.is_empty() {
        return Ok(());
    }
    let mut survey = Survey::default();
    let mut offer = |judged: &_, baseline: &_| keep_longest(&mut steps, judged, baseline);
    source.spans(&|_, _| true, &mut |process, span| survey.add(process, span, &mut offer))?;
    survey.finish(offer);
    let unusual = Vec::from_iter(steps.values().flatten().filter(|it| it.judged.is_unusual()));
    if unusual.is_empty() {
        return Ok(());
    }
    let explained = explain_all(source, &survey, &unusual)?;
    let explained = FxHashMap::from_iter(explained.iter().map(|(key, step)| (key.0, step)));
    for request in requests {
        if let Some(step) = step_of(request).and_then(|trace| explained.get(&trace)) {
            take_causes_of_step(request, (*step).clone());
        }
    }
    Ok(())
}

/// The first cause is that the request's steps took longer, and the longest of them knows why.
fn take_causes_of_step(request: &mut Explanation, step: Explanation) {
    let steps = request.causes[0].clone();
    let share = (steps.extra_ns as f64 / step.extra_ns.max(1) as f64).min(1.0);
    let place = step.trace_id.unwrap_or_default();
    for cause in step.causes {
        let extra_ns = ((cause.extra_ns as f64 * share) as u64).min(request.causes[0].extra_ns);
        request.causes[0].extra_ns -= extra_ns;
        let within = |at: u64| {
            let time = step.start_unix_ns.saturating_add(at);
            time.saturating_sub(request.start_unix_ns).min(request.duration_ns)
        };
        let times = cause.times.iter().map(|time| (within(time.0), within(time.1)));
        let times = Vec::from_iter(times.filter(|time| time.0 < time.1));
        request.causes.push(Cause {
            extra_ns,
            evidence: format!("in its step {place}: {}", cause.evidence),
            trace_id: cause.trace_id.or(steps.trace_id.clone()),
            step_id: steps.trace_id.clone(),
            times: if times.is_empty() { steps.times.clone() } else { times },
            ..cause
        });
    }
    request.causes.sort_by_key(|cause| !cause.extra_ns);
    // What is left of the first may be no more than rounding.
    let rest = request.causes.pop_if(|cause| cause.extra_ns < 100).map_or(0, |it| it.extra_ns);
    request.causes.iter_mut().take(1).for_each(|first| first.extra_ns += rest);
}

fn explain_alone(question: &Question, read: &mut Reader<'_>) -> Result<Explanation, String> {
    let mut input = Input::new(read);
    if let Some(moments) = question.range {
        let (mut extent, mut spans) = ((u64::MAX, 0), 0);
        input.each(|_, span| {
            (extent, spans) = ((span.start.min(extent.0), span.end.max(extent.1)), spans + 1);
        })?;
        let [from, to] = moments.map(|moment| match moment {
            Moment::Unix(ns) => ns,
            Moment::Offset(ns) => extent.0.saturating_add(ns),
        });
        return match spans {
            0 => Err(NO_SPANS.to_owned()),
            _ if to <= from => Err("--to must be later than --from".to_owned()),
            _ => range::explain(&mut input, (extent, spans), (from, to), question.pid),
        };
    }

    let finder = RequestFinder::new(question.name.as_deref(), question.size_fields.clone());
    let (mut survey, mut search, mut has_spans) =
        (Survey::new(finder), Search::new(question), false);
    input.each(|process, span| {
        has_spans = true;
        search.see(span);
        survey.add(process, span, |judged, baseline| search.offer(judged, baseline));
    })?;
    survey.finish(|judged, baseline| search.offer(judged, baseline));
    let candidates = if has_spans { search.candidates(question)? } else { Err(NO_SPANS)? };
    let Some((chosen, runners_up)) = candidates.split_first() else {
        let place = if question.trace.is_some() { " in that trace" } else { "" };
        return Err(match &question.name {
            Some(name) => format!("no marker is named {name:?}{place}"),
            None => format!("there are no markers{place}, and so no requests: {RANGE_HINT}"),
        });
    };
    let request = &chosen.judged.request;
    let mut sizes = question.size_fields.names().iter().zip(request.sizes);
    if let Some((field, _)) = sizes.find(|(_, size)| *size == 0) {
        return Err(format!("the request {:?} has no integer field {field:?}", request.name));
    }
    let explanation = explain_all(&mut input, &survey, &[chosen])?.remove(&request.key);
    let mut explanation = explanation.ok_or("the file changed while it was read")?;
    let next = runners_up.iter().map(|it| &it.judged).filter(|it| it.is_unusual());
    let next =
        next.map(|it| format!("{} ({})", hex(it.request.key.0), duration(it.request.duration())));
    let next: Vec<_> = next.take(RUNNERS_UP).collect();
    if !next.is_empty() {
        explanation.notes.push(format!("The next slowest: {}.", next.join(", ")));
    }
    Ok(explanation)
}

const NO_SPANS: &str = "the file has no spans";
const RANGE_HINT: &str = "explain a range of time with --from and --to";

/// The longest request of each trace that is looked for.
type Matches = FxHashMap<TraceId, Option<Chosen>>;

fn keep_longest(matches: &mut Matches, judged: &Judged, baseline: &Baseline) {
    let rank = |it: &Judged| (it.request.class, it.request.duration());
    if let Some(best) = matches.get_mut(&judged.request.key.0)
        && best.as_ref().is_none_or(|best| rank(judged) > rank(&best.judged))
    {
        *best = Some(Chosen::new(judged, baseline));
    }
}

/// What the first pass looks for.
enum Search {
    Slowest(Ranking),
    Trace {
        /// The ids that begin with the given digits.
        ids: RangeInclusive<TraceId>,
        /// The id that they are with leading zeros, which Jaeger leaves out.
        whole: TraceId,
        matches: Matches,
    },
}

impl Search {
    fn new(question: &Question) -> Self {
        let Some(start) = &question.trace else { return Self::Slowest(Ranking::default()) };
        let id = |digits: &str| from_hex(digits).unwrap_or_default();
        let ids = id(&format!("{start:0<32}"))..=id(&format!("{start:f<32}"));
        Self::Trace { ids, whole: id(start), matches: FxHashMap::default() }
    }

    #[inline]
    fn see(&mut self, span: &Span) {
        let trace = span.context.trace;
        if let Self::Trace { ids, whole, matches } = self
            && (trace == *whole || ids.contains(&trace) && matches.len() < MAX_MATCHES)
        {
            matches.entry(trace).or_default();
        }
    }

    fn offer(&mut self, judged: &Judged, baseline: &Baseline) {
        match self {
            Self::Slowest(ranking) => _ = ranking.offer(judged, baseline),
            Self::Trace { matches, .. } => keep_longest(matches, judged, baseline),
        }
    }

    /// The request to explain, and those that come next.
    fn candidates(&self, question: &Question) -> Result<Vec<&Chosen>, String> {
        let start = question.trace.as_deref().unwrap_or_default();
        match self {
            Self::Slowest(ranking) => match ranking.tallies().first() {
                Some(tally) if question.name.is_some() || tally.class > Class::Library => {
                    Ok(tally.slowest().collect())
                }
                Some(tally) if tally.class == Class::Library => Err(format!(
                    "there are no requests, only libraries' own ranges such as {:?}: {RANGE_HINT}, or \
                     choose a marker with --name",
                    tally.name
                )),
                _ => Ok(Vec::new()),
            },
            Self::Trace { whole, matches, .. } => match (matches.get(whole), matches.len()) {
                (Some(chosen), _) => Ok(Vec::from_iter(chosen)),
                (None, 0) => Err(format!("the file has no trace {start}")),
                (None, 1) => Ok(matches.values().flatten().collect()),
                (None, MAX_MATCHES) => {
                    Err(format!("many traces begin with {start}: give more of the id"))
                }
                (None, count) => {
                    Err(format!("{count} traces begin with {start}: give more of the id"))
                }
            },
        }
    }
}
