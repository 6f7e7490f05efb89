//! The latest spans, packed, in a ring buffer of chunks.

use std::collections::VecDeque;
use std::sync::Arc;

use kernspan_model::{PackedSpan, ProcessKey, Span, TraceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::held::Packing;
use crate::explain::source::{Filter, Source, SpanVisitor};

/// About 750,000 markers.
const MAX_BYTES: usize = 64 << 20;
/// What the spans may take that have been spared from eviction.
const MAX_SPARED_BYTES: usize = 96 << 20;
/// Spans are shared between clones, and evicted, so many at a time.
const CHUNK: usize = 1 << 10;

/// A span and its trace. Its `resource` is the number of its process.
type Entry = (TraceId, PackedSpan);

fn bytes((_, span): &Entry) -> usize {
    size_of::<Entry>() + span.heap_bytes()
}

#[derive(Clone, Default)]
pub(super) struct SpanBuffer {
    pub packing: Packing,
    full: VecDeque<Arc<Vec<Entry>>>,
    newest: Vec<Entry>,
    bytes: usize,
    /// Older spans of the traces that were still needed at the last eviction.
    spared: Arc<Vec<Entry>>,
    needed: Arc<FxHashSet<TraceId>>,
    /// How many spans of those there was no room for.
    left_out: FxHashMap<TraceId, u64>,
    complete_since: u64,
}

impl SpanBuffer {
    #[inline]
    pub fn push(&mut self, process: u32, span: &Span) {
        let Some(mut packed) = self.packing.templates.pack(span, false) else { return };
        packed.resource = process;
        let entry = (span.context.trace, packed);
        self.bytes += bytes(&entry);
        self.newest.push(entry);
        if self.newest.len() == CHUNK {
            self.full.push_back(Arc::new(std::mem::replace(
                &mut self.newest,
                Vec::with_capacity(CHUNK),
            )));
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// Evicts the oldest third, but for the spans of `needed` traces.
    pub fn evict(&mut self, needed: FxHashSet<TraceId>) {
        let mut spared = Arc::unwrap_or_clone(std::mem::take(&mut self.spared));
        spared.retain(|(trace, _)| needed.contains(trace));
        self.left_out.retain(|trace, _| needed.contains(trace));
        while self.bytes > MAX_BYTES / 3 * 2 {
            let chunk =
                self.full.pop_front().unwrap_or_else(|| std::mem::take(&mut self.newest).into());
            for entry in chunk.iter() {
                self.bytes -= bytes(entry);
                self.complete_since = self.complete_since.max(entry.1.end);
                spared.extend(needed.contains(&entry.0).then(|| entry.clone()));
            }
        }
        for (trace, _) in keep_longest(&mut spared) {
            *self.left_out.entry(trace).or_default() += 1;
        }
        (self.spared, self.needed) = (Arc::new(spared), Arc::new(needed));
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.spared
            .iter()
            .chain(self.full.iter().flat_map(|chunk| chunk.iter()))
            .chain(&self.newest)
    }
}

/// Keeps the longest spans that fit, and gives the others. A parent is seldom shorter than its child.
fn keep_longest(spans: &mut Vec<Entry>) -> Vec<Entry> {
    if spans.iter().map(bytes).sum::<usize>() <= MAX_SPARED_BYTES {
        return Vec::new();
    }
    spans.sort_by_cached_key(|(_, span)| !span.end.saturating_sub(span.start));
    let mut total = 0;
    let fitting = spans.iter().take_while(|span| {
        total += bytes(span);
        total <= MAX_SPARED_BYTES
    });
    spans.split_off(fitting.count())
}

impl Source for SpanBuffer {
    fn spans(&mut self, filter: Filter<'_>, visit: SpanVisitor<'_>) -> Result<(), String> {
        let Packing { templates, processes } = &self.packing;
        for (trace, span) in self.entries().filter(|(trace, it)| filter(*trace, (it.start, it.end)))
        {
            visit(&processes[&span.resource], &templates.unpack(*trace, span));
        }
        Ok(())
    }

    fn process(&self, number: u32) -> Option<&ProcessKey> {
        self.packing.processes.get(&number).map(|process| &**process)
    }

    fn complete_since(&self) -> u64 {
        self.complete_since
    }

    fn missing(&self, trace: TraceId, start: u64) -> Option<u64> {
        match start >= self.complete_since {
            true => Some(0),
            false => self.needed.get(&trace).map(|it| self.left_out.get(it).copied().unwrap_or(0)),
        }
    }
}
