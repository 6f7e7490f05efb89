//! Splits a trace that has too many spans for a backend into linked traces. Most traces stay far
//! below the limit, and are only counted here. One that nears it is tracked in full, as [`Parts`].

mod parts;
mod weight;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::{BoundedMap, Resource, Siblings, Span, TraceId};
use parts::{Parts, Shared};
use rustc_hash::FxHashMap;
use weight::weight;

use crate::processor::{Origin, SpanProcessor, process_each};

/// How many sent spans of large traces are remembered at least. It just fills a hash table.
pub(crate) const SENT_SPANS: usize = 57_000;
/// The size of a generation of small traces, in spans.
const REMEMBERED_SPANS: usize = 400_000;
/// What a small trace itself takes of that.
const TRACE_OVERHEAD: usize = 8;
const MAX_LARGE_TRACES: usize = 1024;
const EVICT_LARGE_AFTER: Duration = Duration::from_secs(300);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Small {
    /// The id and the parent of each span.
    log: Vec<[u64; 2]>,
    weight: usize,
    /// How much of the log has been counted towards which generation.
    counted: (usize, u64),
}

impl Small {
    #[inline(always)]
    fn add(&mut self, span: &Span, weight: usize) {
        self.log.push([span.context.span, span.parent]);
        self.weight += weight;
    }

    /// Whether it has a root after its children, and no span that still waits for its parent.
    fn is_whole_tree(&self) -> bool {
        let mut lacking = Vec::new();
        for &[id, parent] in &self.log {
            lacking.pop_if(|last| *last == id);
            if parent != 0 && lacking.last() != Some(&parent) {
                lacking.push(parent);
            }
        }
        self.log.len() > 1 && lacking.is_empty()
    }
}

pub(crate) struct TraceSplitter<N> {
    next: N,
    /// `None` if there is no limit.
    shared: Option<Shared>,
    /// The small trace of the last span, which is in no map.
    current: Option<(TraceId, Small)>,
    small: BoundedMap<TraceId, Small>,
    generation: u64,
    generation_spans: usize,
    large: FxHashMap<TraceId, Parts>,
    spare_log: Vec<[u64; 2]>,
    next_sweep: Instant,
}

impl<N: SpanProcessor> TraceSplitter<N> {
    pub fn new(spans: Option<usize>, sent_spans: usize, next: N) -> Self {
        Self {
            next,
            shared: spans.map(|spans| Shared::new(spans, sent_spans)),
            current: None,
            small: BoundedMap::default(),
            generation: 1,
            generation_spans: 0,
            large: FxHashMap::default(),
            spare_log: Vec::new(),
            next_sweep: Instant::now(),
        }
    }

    fn switch_to(&mut self, trace: TraceId) {
        if let Some((trace, mut small)) = self.current.take() {
            self.generation_spans += match small.counted {
                (spans, generation) if generation == self.generation => small.log.len() - spans,
                _ => small.log.len() + TRACE_OVERHEAD,
            };
            small.counted = (small.log.len(), self.generation);
            // It may have had the spare log of a far larger trace.
            if small.log.capacity() > 2 * small.log.len() + 4 {
                let fitted = small.log.clone();
                self.spare_log = std::mem::replace(&mut small.log, fitted);
                self.spare_log.clear();
            }
            self.small.insert(trace, small);
        }
        let known = self.small.remove(&trace);
        let new = || Small { log: std::mem::take(&mut self.spare_log), ..Small::default() };
        self.current = Some((trace, known.unwrap_or_else(new)));
        if self.generation_spans >= REMEMBERED_SPANS {
            (self.generation, self.generation_spans) = (self.generation + 1, 0);
            self.small.evict(drop);
        }
    }

    #[cold]
    fn track_current(&mut self, resource: &Arc<Resource>, span: &Span) {
        let (Some(shared), Some((trace, small))) = (&mut self.shared, self.current.take()) else {
            return;
        };
        if self.large.len() >= MAX_LARGE_TRACES {
            let oldest =
                self.large.iter().min_by_key(|(_, parts)| parts.last_used).map(|(trace, _)| *trace);
            if let Some(mut parts) = oldest.and_then(|trace| self.large.remove(&trace)) {
                parts.close_idle(true, shared, &mut self.next);
            }
        }
        self.large.insert(trace, Parts::new(resource, span, &small.log, small.weight, shared));
    }

    /// For a span that changes the trace, may end it, or makes it large.
    #[inline(never)]
    fn process_at_boundary(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        let Some(shared) = &mut self.shared else { return };
        let (trace, track_at, is_final) =
            (span.context.trace, shared.half, !shared.expects_late_leaves);
        if self.current.as_ref().is_none_or(|(current, _)| *current != trace) {
            if let Some(parts) = self.large.get_mut(&trace) {
                return parts.process(resource, span, origin, shared, &mut self.next);
            }
            self.switch_to(trace);
        }
        self.next.process(resource, span, origin);
        let Some((_, small)) = &mut self.current else { return };
        small.add(span, weight(span));
        if small.weight >= track_at {
            self.track_current(resource, span);
        } else if span.parent == 0
            && is_final
            && small.weight < track_at / 8
            && small.is_whole_tree()
        {
            // The root ends a trace as a rule. What may still come fits in the room to spare.
            self.spare_log = std::mem::take(&mut small.log);
            self.spare_log.clear();
            self.current = None;
        }
    }
}

impl<N: SpanProcessor> SpanProcessor for TraceSplitter<N> {
    #[inline(always)]
    fn process(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if let Some(shared) = &mut self.shared {
            shared.expects_late_leaves |= span.is_leaf();
            let weight = weight(span);
            match &mut self.current {
                Some((trace, small))
                    if *trace == span.context.trace
                        && span.parent != 0
                        && small.weight + weight < shared.half =>
                {
                    small.add(span, weight)
                }
                _ => return self.process_at_boundary(resource, span, origin),
            }
        }
        self.next.process(resource, span, origin);
    }

    fn process_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        if let Some(shared) = &self.shared {
            // A sibling weighs 1.
            let has_room = |(trace, small): &&mut (TraceId, Small)| {
                *trace == siblings.shared.context.trace
                    && small.weight + siblings.each.len() < shared.half
            };
            let Some((_, small)) = self.current.as_mut().filter(has_room) else {
                return process_each(self, resource, siblings.spans());
            };
            small.log.extend(siblings.each.iter().map(|span| [span.id, siblings.shared.parent]));
            small.weight += siblings.each.len();
        }
        self.next.process_siblings(resource, siblings);
    }

    fn tick(&mut self, now: Instant, flush: bool) {
        if let Some(shared) = &mut self.shared {
            shared.now = now;
            if flush || now >= self.next_sweep {
                self.next_sweep = now + SWEEP_INTERVAL;
                self.large.retain(|_, parts| {
                    parts.close_idle(flush, shared, &mut self.next);
                    now - parts.last_used < EVICT_LARGE_AFTER
                });
            }
        }
        self.next.tick(now, flush);
    }

    fn folded(&self) -> u64 {
        self.next.folded()
    }
}

#[cfg(test)]
mod tests {
    use kernspan_probe::SpanContext;

    use super::*;

    #[test]
    fn a_lone_span_is_not_remembered_in_the_memory_of_the_request_before_it() {
        let mut sent = Vec::new();
        let (mut splitter, resource) =
            (TraceSplitter::new(Some(5_000), SENT_SPANS, &mut sent), Arc::default());
        let mut put = |trace, id, parent| {
            let context = SpanContext::new(trace, id, true);
            splitter.process(
                &resource,
                &Span { context, parent, ..Span::default() },
                Origin::Recorded,
            );
        };
        for round in 1..=10 {
            (2..200).for_each(|id| put(round, id, 1));
            put(round, 1, 0);
            put(100 + round, 1, 0);
        }
        for round in 1..10 {
            let lone = splitter.small.get(&SpanContext::new(100 + round, 1, true).trace).unwrap();
            assert!(lone.log.len() == 1 && lone.log.capacity() <= 4, "{}", lone.log.capacity());
        }
    }
}
