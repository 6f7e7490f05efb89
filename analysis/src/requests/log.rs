//! Saves the chosen requests from the ring buffer before their spans are evicted.

use std::cmp::Reverse;
use std::sync::Arc;

use kernspan_model::{PackedSpan, Processes, Resource, Span, SpanKey, TraceId, tree};
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffer::{Entry, SpanBuffer};
use super::choice::{Group, Member, ShownRequest, fair_share, keep_longest};
use crate::explain::{Explanation, explain_all};
use crate::survey::{Chosen, Ranking, Survey, Tally};

/// What the spans of the chosen requests may take when they are unpacked.
const MAX_BYTES: usize = 48 << 20;

#[derive(Clone)]
struct Saved {
    root: Entry,
    members: Vec<Entry>,
    left_out: u64,
    explanation: Option<Explanation>,
}

/// Takes spans in any order. A clone shares most of its memory, and can be finished on another thread.
#[derive(Clone, Default)]
pub struct RequestLog {
    numbering: Processes,
    buffer: SpanBuffer,
    survey: Survey,
    ranking: Ranking,
    saved: FxHashMap<SpanKey, Arc<Saved>>,
}

impl RequestLog {
    /// The request of the trace `focus` is shown first, however it ranks.
    pub fn new(focus: Option<TraceId>) -> Self {
        Self { ranking: Ranking::new(focus), ..Self::default() }
    }

    /// Takes spans of one process.
    pub fn add<'a>(&mut self, resource: &Arc<Resource>, spans: impl IntoIterator<Item = &'a Span>) {
        let process = self.numbering.of(resource);
        let number = process.number;
        self.buffer.processes.insert(number, Arc::clone(&process));
        for span in spans.into_iter().filter(|span| span.has_possible_times()) {
            self.buffer.push(number, span);
            self.survey
                .add(&process, span, |judged, baseline| self.ranking.offer(judged, baseline));
            if self.buffer.is_full() {
                self.save(|tally| tally.all().collect(), true);
                self.buffer.evict(self.survey.pending().collect());
            }
        }
    }

    /// The requests by name, with the names that matter most first. Explaining takes time, which a
    /// shutdown may not have.
    pub fn finish(mut self, explains: bool) -> Vec<Group> {
        self.survey.finish(|judged, baseline| self.ranking.offer(judged, baseline));
        self.save(shown, explains);
        let group = |tally: &Tally| {
            let mut chosen = shown(tally);
            chosen.retain(|it| self.saved.contains_key(&it.judged.request.key));
            let first = chosen.first()?.judged.request.key;
            chosen.sort_by_key(|it| Reverse(it.judged.request.duration()));
            let index =
                |key| chosen.iter().position(|it| it.judged.request.key == key).unwrap_or(0);
            Some(Group {
                name: tally.name.clone(),
                durations: tally.durations.clone(),
                unusual: tally.unusual,
                first: index(first),
                typical: index(tally.typical()?.judged.request.key),
                requests: chosen.iter().map(|it| self.unpack(it)).collect(),
            })
        };
        self.ranking.tallies().into_iter().filter_map(group).collect()
    }

    /// Saves those that `choose` gives of each name, and forgets all others.
    #[cold]
    fn save(&mut self, choose: fn(&Tally) -> Vec<&Chosen>, explains: bool) {
        let chosen = self.ranking.tallies().into_iter().flat_map(choose);
        let mut new: FxHashMap<_, _> = chosen.map(|it| (it.judged.request.key, it)).collect();
        self.saved.retain(|key, _| new.remove(key).is_some());
        if new.is_empty() {
            return;
        }
        let is_comparable = |it: &&Chosen| explains && it.judged.verdict.compared_with > 0;
        let comparable: Vec<_> = new.values().copied().filter(is_comparable).collect();
        let mut explanations =
            explain_all(&mut self.buffer, &self.survey, &comparable).unwrap_or_default();

        let mut traces: FxHashMap<TraceId, Vec<PackedSpan>> =
            new.keys().map(|key| (key.0, Vec::new())).collect();
        for (trace, span) in self.buffer.entries() {
            traces.get_mut(trace).into_iter().for_each(|spans| spans.push(span.clone()));
        }
        for (trace, spans) in traces {
            let is_chosen = |span: &PackedSpan| new.contains_key(&(trace, span.id));
            let roots = tree::request_roots(&spans, is_chosen, |_, orphan| !orphan.is_root);
            let mut requests = FxHashMap::<usize, Vec<Entry>>::default();
            for (index, root) in
                roots.into_iter().enumerate().filter_map(|(at, it)| Some((at, it?)))
            {
                let members = requests.entry(root).or_default();
                members.extend((index != root).then(|| (trace, spans[index].clone())));
            }
            for (root, members) in requests {
                let key = (trace, spans[root].id);
                let left_out = self.buffer.left_out.get(&trace).copied().unwrap_or(0);
                let (root, explanation) = ((trace, spans[root].clone()), explanations.remove(&key));
                self.saved.insert(key, Arc::new(Saved { root, members, left_out, explanation }));
            }
        }
        let bytes = |(_, span): &Entry| self.buffer.templates.unpacked_bytes(span);
        let size = |saved: &Arc<Saved>| saved.members.iter().map(bytes).sum::<usize>();
        let share = fair_share(self.saved.values().map(size).collect(), MAX_BYTES);
        for saved in self.saved.values_mut().filter(|saved| size(saved) > share).map(Arc::make_mut)
        {
            saved.left_out += keep_longest(&mut saved.members, share, bytes).len() as u64;
        }
    }

    fn unpack(&self, chosen: &Chosen) -> ShownRequest {
        let Saved { root, members, left_out, explanation } =
            &*self.saved[&chosen.judged.request.key];
        let member = |(trace, span): &Entry| Member {
            process: Arc::clone(&self.buffer.processes[&span.resource]),
            span: self.buffer.templates.unpack(*trace, span),
        };
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|(_, span)| (span.start, !span.end, span.id));
        ShownRequest {
            root: member(root),
            duration_ns: chosen.judged.request.duration(),
            members: members.into_iter().map(member).collect(),
            left_out: *left_out,
            explanation: explanation.clone(),
        }
    }
}

/// The slowest, with the one that matters most first, and a typical one.
fn shown(tally: &Tally) -> Vec<&Chosen> {
    let mut seen = FxHashSet::default();
    let all = tally.focus.iter().chain(tally.shown()).chain(tally.typical());
    all.filter(|it| seen.insert(it.judged.request.key)).collect()
}
