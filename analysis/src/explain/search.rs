//! Finds the request that a user asks about.

use std::ops::RangeInclusive;

use kernspan_model::request::{Class, RequestFinder, SizeFields};
use kernspan_model::{Span, TraceId, from_hex};
use rustc_hash::FxHashMap;

use super::source::Input;
use crate::baseline::Baseline;
use crate::survey::{Chosen, Judged, Ranking, Survey};

/// Traces that begin with the given digits are counted up to this.
const MAX_MATCHES: usize = 10_000;
pub(super) const NO_SPANS: &str = "the file has no spans";
const RANGE_HINT: &str = "explain a range of time with --from and --to";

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

/// What the first pass finds.
pub(super) struct Found {
    pub survey: Survey,
    pub chosen: Chosen,
    /// Those that would have been chosen next.
    pub runners_up: Vec<Chosen>,
}

pub(super) fn find(question: &Question, input: &mut Input<'_, '_>) -> Result<Found, String> {
    let finder = RequestFinder::new(question.name.as_deref(), question.size_fields.clone());
    let (mut survey, mut search) = (Survey::new(finder), Search::new(question));
    input.each(|process, span| {
        search.see(span);
        survey.add(process, span, |judged, baseline| search.offer(judged, baseline));
    })?;
    survey.finish(|judged, baseline| search.offer(judged, baseline));
    if survey.spans == 0 {
        return Err(NO_SPANS.to_owned());
    }
    let mut candidates = search.candidates(question)?.into_iter().cloned();
    let Some(chosen) = candidates.next() else {
        let place = if question.trace.is_some() { " in that trace" } else { "" };
        return Err(match &question.name {
            Some(name) => format!("no marker is named {name:?}{place}"),
            None => format!("there are no markers{place}, and so no requests: {RANGE_HINT}"),
        });
    };
    Ok(Found { survey, chosen, runners_up: candidates.collect() })
}

/// The longest request of each trace that is looked for.
pub(super) type Matches = FxHashMap<TraceId, Option<Chosen>>;

pub(super) fn keep_longest(matches: &mut Matches, judged: &Judged, baseline: &Baseline) {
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
