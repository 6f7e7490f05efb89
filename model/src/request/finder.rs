//! Finds the requests in a stream of spans, in bounded memory.
//!
//! Spans may come in any order, and device work comes late. So the stream is cut into *rounds*
//! of equal weight, and a request is given out a whole round after its root came. The result
//! depends on nothing but the spans and their order, so all analyses find the same requests.

use rustc_hash::{FxHashMap, FxHashSet};

use super::details::Details;
use super::generation::Generation;
use super::summary::{Descendant, Request, SizeFields};
use crate::role::SpanKind;
use crate::span::{Span, TraceId};
use crate::tree::{self, TreeNode};
use crate::{Text, keys};

/// The weight of a round, in spans. A root counts as [`ROOT_WEIGHT`] of them.
const ROUND: usize = 1 << 17;
const ROOT_WEIGHT: usize = 8;
/// What the spans that wait for a root may take.
const MAX_BYTES: usize = 64 << 20;
const TRACE_BYTES: usize = 320;
/// So many requests may wait for one that ended earlier and came later.
const MAX_REORDERED: usize = 8192;
const MAX_INNER_NAMES: usize = 100_000;

#[derive(Clone)]
struct Record {
    id: u64,
    parent: u64,
    descendant: Descendant,
    round: u32,
    /// Whether it is known to be outermost. A file does not say that a parent is another SDK's, so
    /// other markers may turn out to be outermost too, when their parents never come.
    is_root: bool,
    /// `None` if it cannot be a root.
    request: Option<Box<Request>>,
    generation: Option<Box<Generation>>,
    details: Option<Box<Details>>,
}

impl Record {
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.request.as_ref().map_or(0, |_| size_of::<Request>())
    }
}

impl TreeNode for Record {
    fn place(&self) -> (u64, u64, SpanKind) {
        (self.id, self.parent, self.descendant.kind)
    }
}

#[derive(Clone, Default)]
struct Trace {
    records: Vec<Record>,
    roots: usize,
    bytes: usize,
    /// The weight of its round when it last became current.
    order: usize,
}

/// How long a marker may wait for a parent that has not come.
#[derive(Clone, Copy, PartialEq)]
enum Patience {
    WhileTraceIsActive,
    /// Memory is short.
    UntilNow,
    /// There are no more spans.
    Ended,
}

/// Takes spans, and gives requests in the order in which their roots ended.
#[derive(Clone, Default)]
pub struct RequestFinder {
    /// If set, the requests are the markers of this name, wherever they are.
    name: Option<Text>,
    size_fields: SizeFields,
    keeps_fields: bool,
    /// The trace of the last span, which is not in `traces` meanwhile.
    current: Option<(TraceId, Trace)>,
    traces: FxHashMap<TraceId, Trace>,
    /// The labels of markers that have been seen under a parent.
    inner: FxHashSet<u32>,
    has_requests: bool,
    round: u32,
    weight: usize,
    #[expect(clippy::vec_box, reason = "they come boxed, and are sorted")]
    found: Vec<Box<Request>>,
}

impl RequestFinder {
    /// With a `name`, the requests are the markers of that name rather than the outermost ones.
    pub fn new(name: Option<&str>, size_fields: SizeFields) -> Self {
        Self { name: name.map(|name| name.to_owned().into()), size_fields, ..Self::default() }
    }

    /// One that also gives each request its [`Details::fields`], which takes time.
    pub fn with_fields() -> Self {
        Self { keeps_fields: true, ..Self::default() }
    }

    /// Takes a span of the process with this number, and now and then gives requests to `found`.
    #[inline]
    pub fn add(&mut self, process: u32, span: &Span, found: impl FnMut(Request)) {
        self.weight += 1;
        let is_needless = |kind: &SpanKind| matches!(kind, SpanKind::Call | SpanKind::Stall);
        if let Some(kind) = SpanKind::of(span).filter(|kind| !is_needless(kind)) {
            self.record(process, span, kind);
        }
        if self.weight >= ROUND {
            self.end_round(found);
        }
    }

    /// Gives all that are left.
    pub fn finish(&mut self, found: impl FnMut(Request)) {
        self.traces.extend(self.current.take());
        for mut trace in std::mem::take(&mut self.traces).into_values() {
            self.settle(&mut trace, Patience::Ended);
        }
        self.release(u64::MAX, found);
    }

    /// The traces that it has yet to give all requests of.
    pub fn pending(&self) -> impl Iterator<Item = TraceId> {
        let open = self.traces.keys().chain(self.current.iter().map(|(id, _)| id));
        open.copied().chain(self.found.iter().map(|request| request.key.0))
    }

    #[inline]
    fn record(&mut self, process: u32, span: &Span, kind: SpanKind) {
        let id = span.context.trace;
        if self.current.as_ref().is_none_or(|(current, _)| *current != id) {
            let trace = Trace { order: self.weight, ..self.traces.remove(&id).unwrap_or_default() };
            self.traces.extend(self.current.replace((id, trace)));
        }
        let Some((_, trace)) = &mut self.current else { return };
        let descendant = Descendant { kind, label: Descendant::label(span, kind), end: span.end };
        if let Some(last) = trace.records.last_mut().filter(|last| last.parent == span.parent)
            && [last.descendant.kind, kind] == [SpanKind::Work; 2]
        {
            last.descendant.end = last.descendant.end.max(span.end);
            return last.round = self.round;
        }
        let is_root = kind.is_marker()
            && self.name.as_ref().map_or(span.is_outermost(), |name| *name == span.name);
        let is_inner = match descendant.label {
            0 => self.has_requests && keys::is_operator(&span.scope),
            label => self.inner.contains(&label),
        };
        let may_be_root = is_root || kind.is_marker() && self.name.is_none() && !is_inner;
        let record = Record {
            id: span.context.span,
            parent: span.parent,
            descendant,
            round: self.round,
            is_root,
            request: may_be_root.then(|| Box::new(Request::new(span, process, &self.size_fields))),
            generation: kind.is_marker().then(|| Generation::of(span)).flatten().map(Box::new),
            details: kind
                .is_marker()
                .then(|| Details::of(span, may_be_root, self.keeps_fields))
                .flatten(),
        };
        self.has_requests |= is_root && descendant.label != 0;
        self.weight += if is_root { ROOT_WEIGHT - 1 } else { 0 };
        trace.roots += usize::from(is_root);
        trace.bytes += record.bytes();
        trace.records.push(record);
    }

    #[cold]
    fn end_round(&mut self, found: impl FnMut(Request)) {
        self.traces.extend(self.current.take());
        // In the order of their allocation, which spares cache misses when requests are small.
        let mut ordered: Vec<_> = self.traces.drain().collect();
        ordered.sort_unstable_by_key(|(_, trace)| trace.order);
        // Whole requests come first, since they show which names are inner ones.
        for has_roots in [true, false] {
            ordered.retain_mut(|(_, trace)| {
                (trace.roots > 0) != has_roots || self.settle(trace, Patience::WhileTraceIsActive)
            });
        }
        let mut traces = std::mem::take(&mut self.traces);
        traces.extend(ordered);
        let bytes = |trace: &Trace| trace.bytes + TRACE_BYTES;
        let mut total: usize = traces.values().map(bytes).sum();
        if total > MAX_BYTES {
            // Traces that take much of the memory go first, and then those that are idle longest.
            let rank = |(id, trace): (&TraceId, &Trace)| {
                let last_used = trace.records.last().map(|last| last.round);
                (trace.bytes < MAX_BYTES / 4, last_used, *id, bytes(trace))
            };
            let mut order: Vec<_> = traces.iter().map(rank).collect();
            order.sort_unstable();
            for (.., id, size) in order {
                if total > MAX_BYTES / 2
                    && let Some(mut trace) = traces.remove(&id)
                {
                    self.settle(&mut trace, Patience::UntilNow);
                    total -= size;
                }
            }
        }
        let waiting = traces.values().filter(|trace| trace.roots > 0).flat_map(|it| &it.records);
        let watermark = waiting.filter(|it| it.is_root).map(|root| root.descendant.end).min();
        (self.traces, self.round, self.weight) = (traces, self.round + 1, 0);
        self.release(watermark.unwrap_or(u64::MAX), found);
    }

    /// Takes out of `trace` the requests that have waited long enough. False if nothing is left.
    fn settle(&mut self, trace: &mut Trace, patience: Patience) -> bool {
        let is_due =
            |record: &Record| patience != Patience::WhileTraceIsActive || record.round < self.round;
        let is_idle = patience == Patience::Ended
            || trace.records.last().is_none_or(|last| last.round < self.round);
        let is_evicted = patience == Patience::UntilNow;
        let records = &mut trace.records;
        let has_due_root = trace.roots > 0 && records.iter().any(|it| it.is_root && is_due(it));
        if !is_idle && !is_evicted && !has_due_root {
            return true;
        }
        // An orphan with an inner name belongs to a request that is still open, or was lost. So does
        // a leaf of a trace that is too large to hold.
        let parents: FxHashSet<_> =
            records.iter().take_while(|_| is_evicted).map(|it| it.parent).collect();
        let is_request = |top: &Record| match top.descendant.label {
            _ if top.request.is_none() => false,
            _ if top.is_root => is_due(top),
            _ if patience == Patience::Ended => true,
            0 => is_idle && !self.has_requests,
            label => (is_idle || parents.contains(&top.id)) && !self.inner.contains(&label),
        };
        let only_root = records.iter().rposition(|it| it.is_root && it.parent == 0 && is_due(it));
        let roots = match (&self.name, only_root.filter(|_| trace.roots == 1)) {
            (_, Some(root)) => vec![Some(root); records.len()],
            (None, None) => tree::request_roots(records, is_request, |_, top| !top.is_root),
            (Some(_), None) => {
                let nearest = tree::nearest(&tree::parents(records), |at| records[at].is_root);
                nearest.into_iter().map(|top| is_request(&records[top]).then_some(top)).collect()
            }
        };
        let mut members: Vec<_> = (0..roots.len()).filter(|at| roots[*at].is_some()).collect();
        members.sort_by_key(|at| roots[*at]);
        for request in members.chunk_by(|a, b| roots[*a] == roots[*b]) {
            let root = roots[request[0]].unwrap_or_default();
            let Some(mut summary) = records[root].request.take() else { continue };
            let mut details = records[root].details.take();
            let beneath = || request.iter().filter(|at| **at != root).map(|at| &records[*at]);
            summary.complete(beneath().map(|record| record.descendant));
            beneath().flat_map(|it| &it.generation).for_each(|it| summary.add_generation(it));
            for (other, generation) in
                beneath().filter_map(|it| Some((it.details.as_ref()?, &it.generation)))
            {
                details.get_or_insert_default().add(other, generation.is_some());
            }
            summary.details = details.map(Into::into);
            if self.inner.len() < MAX_INNER_NAMES {
                let unknown = beneath().filter(|it| it.request.is_some() && !it.is_root);
                self.inner.extend(unknown.map(|record| record.descendant.label));
            }
            self.found.push(summary);
        }
        let mut roots = roots.iter();
        // Device work that is this late has no request to go to.
        records.retain(|it| {
            roots.next() == Some(&None) && (!is_idle || it.descendant.kind.is_marker())
        });
        trace.roots = records.iter().filter(|record| record.is_root).count();
        trace.bytes = records.iter().map(Record::bytes).sum();
        !records.is_empty()
    }

    /// Gives the requests that ended by `watermark`: none that ended earlier is still to come.
    fn release(&mut self, watermark: u64, found: impl FnMut(Request)) {
        self.found.sort_by_cached_key(|request| (request.root_end, request.key));
        let ready = self.found.partition_point(|request| request.root_end <= watermark);
        let ready = ready.max(self.found.len().saturating_sub(MAX_REORDERED));
        self.found.drain(..ready).map(|request| *request).for_each(found);
    }
}
