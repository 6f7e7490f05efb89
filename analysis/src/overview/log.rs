//! Takes all spans, and ends as an [`Overview`].

use std::sync::Arc;

use kernspan_model::intervals::{Interval, IntervalSet};
use kernspan_model::request::{Class, RequestFinder};
use kernspan_model::{ProcessKey, Processes, Resource, Span, SpanKey, TraceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffer::SpanBuffer;
use super::collect::{Target, collect};
use super::finished::{Group, Overview};
use super::held::{BUDGET, HeldRequest, Need, Packing, fit, times_of};
use super::incidents::Incidents;
use super::index::{Index, Latencies, MAX_ROWS, RequestRow, add_latencies};
use super::selection::{Selection, Want, ordinary};
use super::steps::Steps;
use crate::baseline::Baseline;
use crate::durations::Durations;
use crate::explain::source::{Input, Source};
use crate::explain::{Reader, affordable, explain_next};
use crate::survey::{Judged, Ranking, Survey};

/// Requests that do not fit in memory together are explained in so many rounds at most.
const ROUNDS: usize = 3;
/// An engine that explains falls behind, and may lose spans. So it looks at one span for so much of the
/// program's time, which takes about a tenth of a core. At the end it may look at so many more.
const NS_PER_SPAN: u64 = 10_000;
const LAST_SPANS: u64 = 200_000;

/// What is learnt of each request as it is judged.
#[derive(Clone, Default)]
struct Tallies {
    selection: Selection,
    index: Index,
    incidents: Incidents,
    of_names: Vec<Latencies<Durations>>,
    of_classes: [Latencies<Durations>; Class::Request as usize + 1],
}

impl Tallies {
    #[inline]
    fn offer(&mut self, judged: &Judged, baseline: &Baseline) {
        let (group, is_chosen) = self.selection.ranking.offer(judged, baseline);
        let row = RequestRow::judged(judged, group);
        self.of_names.resize_with(self.of_names.len().max(group + 1), Default::default);
        add_latencies(&mut self.of_names[group], &row);
        add_latencies(&mut self.of_classes[judged.request.class as usize], &row);
        self.incidents.see_request(&judged.request);
        self.selection.offer(judged, baseline, row, is_chosen, &mut self.index);
        if self.index.rows.len() > MAX_ROWS + MAX_ROWS / 2 {
            let wanted = self.selection.keys();
            self.index.thin(MAX_ROWS, |key| wanted.contains(key));
        }
    }

    fn count(&self, class: Class) -> u64 {
        self.of_classes[class as usize][0].count()
    }

    /// Those that matter most come first, and all names of a class before the first of them.
    fn groups(&self) -> Vec<Group> {
        let times = |sums: &Latencies<Durations>| sums.each_ref().map(Durations::times);
        let mut groups = Vec::<Group>::new();
        for tally in self.selection.ranking.tallies() {
            let class = tally.class;
            if tally.count < self.count(class) && groups.iter().all(|it| it.class != class) {
                let latencies = times(&self.of_classes[class as usize]);
                groups.push(Group { name: None, class, number: None, latencies });
            }
            let (name, latencies) = (Some(tally.name.clone()), times(&self.of_names[tally.number]));
            groups.push(Group { name, class, number: Some(tally.number), latencies });
        }
        groups
    }
}

/// All of a [`RequestLog`] but its ring buffer.
#[derive(Clone, Default)]
struct Log {
    survey: Survey,
    tallies: Tallies,
    packing: Packing,
    /// Those that matter most come first.
    held: Vec<HeldRequest>,
    /// The root that each target has turned out to have.
    roots: FxHashMap<Target, SpanKey>,
    steps: Steps,
}

impl Log {
    fn new(focus: Option<TraceId>) -> Self {
        let mut log = Self { survey: Survey::new(RequestFinder::with_fields()), ..Self::default() };
        log.tallies.selection.ranking = Ranking::new(focus);
        log
    }

    #[inline]
    fn add(&mut self, process: &Arc<ProcessKey>, span: &Span) {
        self.tallies.incidents.see(process, span);
        self.survey.add(process, span, |judged, baseline| self.tallies.offer(judged, baseline));
    }

    /// Explains those that have come since the last time: the main ones, and others as long as it has
    /// looked at no more than `allowance` spans. With no allowance, it explains none.
    fn explain(&mut self, source: &mut dyn Source, allowance: Option<u64>) {
        let requests: u64 = self.tallies.of_classes.iter().map(|it| it[0].count()).sum();
        let Tallies { selection, index, .. } = &mut self.tallies;
        let (unexplained, needs): (Vec<_>, Vec<_>) = selection.unexplained().into_iter().unzip();
        let mut found =
            FxHashMap::from_iter(unexplained.iter().map(|it| (it.judged.request.key, None)));
        let mains = needs.partition_point(|need| *need == Need::Main);
        let count = allowance
            .map_or(0, |most| affordable(&unexplained, &self.survey, requests, most).max(mains));
        let mut left = &unexplained[..count];
        for _ in 0..ROUNDS {
            let explained = explain_next(&mut left, source, &self.survey, requests);
            found.extend(explained.into_iter().map(|(key, it)| (key, Some(Arc::new(it)))));
        }
        selection.explanations.extend(found);
        selection.settle(index);
    }

    /// Holds what is wanted now, and lets all else go.
    fn hold(
        &mut self,
        wants: Vec<Want>,
        source: &mut dyn Source,
        has_ended: bool,
    ) -> Result<(), String> {
        let mut known = FxHashMap::from_iter(self.held.drain(..).map(|it| (it.key(), it)));
        let mut roots = std::mem::take(&mut self.roots);
        roots.retain(|_, root| known.contains_key(root));
        let new = wants.iter().filter(|it| !roots.contains_key(&it.target));
        let new = Vec::from_iter(new.map(|it| (it.target, it.need)));
        let mut new_times = Vec::new();
        if !new.is_empty() {
            for (target, held) in collect(&new, source, &mut self.packing, has_ended)? {
                roots.insert(target, held.key());
                new_times.push(held.request.time());
                known.entry(held.key()).or_insert(held);
            }
        }
        let mut places = FxHashMap::default();
        for Want { target, need, explanation, peer } in wants {
            let Some(root) = roots.get(&target) else { continue };
            self.roots.insert(target, *root);
            let place = *places.entry(root).or_insert(self.held.len());
            self.held.extend(known.remove(root).map(|held| HeldRequest { need, ..held }));
            let held = &mut self.held[place];
            (held.explanation, held.peer) =
                (explanation.or(held.explanation.take()), peer.or(held.peer));
        }
        fit(&mut self.held, BUDGET, &self.packing.templates);
        match self.tallies.count(Class::Step) > 0 && !new_times.is_empty() {
            true => self.steps.collect(&IntervalSet::new(new_times), &times_of(&self.held), source),
            false => Ok(()),
        }
    }

    /// With no `allowance` for explaining, it does only what is quick.
    fn finish(
        mut self,
        source: &mut dyn Source,
        allowance: Option<u64>,
    ) -> Result<Overview, String> {
        self.survey.finish(|judged, baseline| self.tallies.offer(judged, baseline));
        self.explain(source, allowance);
        let groups = self.tallies.groups();
        let mut wants = self.tallies.selection.wants();
        if allowance.is_some() {
            wants.extend(ordinary(&self.tallies.index.rows));
        }
        self.hold(wants, source, true)?;

        let Self {
            tallies: Tallies { mut index, mut incidents, .. }, held, packing, steps, ..
        } = self;
        // A peer or a culprit may be one that the sample of rows has lost.
        let listed = FxHashSet::from_iter(index.rows.iter().map(|row| row.key));
        for HeldRequest { request, .. } in held.iter().filter(|it| !listed.contains(&it.key())) {
            let alike = groups.iter().filter(|it| it.class == request.class && it.number.is_some());
            let group = alike.max_by_key(|it| (it.name.as_ref() == Some(&request.name), it.number));
            if let Some(number) = group.and_then(|it| it.number) {
                index.restore(RequestRow::new(request, number));
            }
        }
        let lifetimes = incidents.finish(&self.survey.cards);
        let mut overview = Overview { groups, index, held, lifetimes, incidents, steps, packing };
        overview.shrink(1.0);
        Ok(overview)
    }
}

/// Takes a running program's spans, in any order. A clone shares most of its memory, and can be
/// finished on another thread.
#[derive(Clone)]
pub struct RequestLog {
    numbering: Processes,
    buffer: SpanBuffer,
    /// From the first to the last end of the spans since the last eviction.
    unexplained: Option<Interval>,
    log: Log,
}

impl Default for RequestLog {
    fn default() -> Self {
        Self {
            numbering: Processes::default(),
            buffer: SpanBuffer::default(),
            unexplained: None,
            log: Log::new(None),
        }
    }
}

impl RequestLog {
    /// Takes spans of one process.
    pub fn add<'a>(&mut self, resource: &Arc<Resource>, spans: impl IntoIterator<Item = &'a Span>) {
        let process = self.numbering.of(resource);
        self.buffer.packing.processes.insert(process.number, Arc::clone(&process));
        for span in spans.into_iter().filter(|span| span.has_possible_times()) {
            let (first, last) = self.unexplained.unwrap_or((span.end, span.end));
            self.unexplained = Some((first.min(span.end), last.max(span.end)));
            self.buffer.push(process.number, span);
            self.log.add(&process, span);
            if self.buffer.is_full() {
                self.make_room();
            }
        }
    }

    fn take_allowance(&mut self) -> u64 {
        self.unexplained.take().map_or(0, |(first, last)| (last - first) / NS_PER_SPAN)
    }

    #[cold]
    fn make_room(&mut self) {
        let allowance = self.take_allowance();
        self.log.explain(&mut self.buffer, Some(allowance));
        // A buffer cannot fail to be read.
        let _ = self.log.hold(self.log.tallies.selection.wants(), &mut self.buffer, false);
        self.buffer.evict(self.log.survey.pending().collect());
    }

    /// Explaining takes time, which a shutdown may not have.
    pub fn finish(mut self, explains: bool) -> Overview {
        let allowance = explains.then(|| self.take_allowance() + LAST_SPANS);
        self.log.finish(&mut self.buffer, allowance).unwrap_or_default()
    }
}

impl Overview {
    /// That of a file. The request of the trace `focus` comes first, however it ranks.
    pub fn read(read: &mut Reader<'_>, focus: Option<TraceId>) -> Result<Self, String> {
        let (mut input, mut log) = (Input::new(read), Log::new(focus));
        input.each(|process, span| log.add(process, span))?;
        log.finish(&mut input, Some(u64::MAX))
    }
}
