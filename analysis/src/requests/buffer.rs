//! The latest spans, packed, in a ring buffer of chunks.

use std::collections::VecDeque;
use std::sync::Arc;

use kernspan_model::{PackedSpan, ProcessKey, Span, SpanTemplates, TraceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::choice::keep_longest;
use crate::baseline::Peer;
use crate::explain::node::Node;
use crate::explain::source::{Filter, Source};

/// About 750,000 markers.
const MAX_BYTES: usize = 64 << 20;
/// What the spans may take that have been spared from eviction.
const MAX_SPARED_BYTES: usize = 96 << 20;
/// Spans are shared between clones, and evicted, so many at a time.
const CHUNK: usize = 1 << 10;

/// A span and its trace. Its `resource` is the number of its process.
pub(super) type Entry = (TraceId, PackedSpan);

pub(super) fn bytes((_, span): &Entry) -> usize {
    size_of::<Entry>() + span.heap_bytes()
}

#[derive(Clone, Default)]
pub(super) struct SpanBuffer {
    pub templates: SpanTemplates,
    pub processes: FxHashMap<u32, Arc<ProcessKey>>,
    full: VecDeque<Arc<Vec<Entry>>>,
    newest: Vec<Entry>,
    bytes: usize,
    /// Older spans of the traces that were still needed at the last eviction.
    spared: Arc<Vec<Entry>>,
    needed: Arc<FxHashSet<TraceId>>,
    /// How many spans of those there was no room for.
    pub left_out: FxHashMap<TraceId, u64>,
    complete_since: u64,
}

impl SpanBuffer {
    #[inline]
    pub fn push(&mut self, process: u32, span: &Span) {
        let Some(mut packed) = self.templates.pack(span, false) else { return };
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
        for (trace, _) in keep_longest(&mut spared, MAX_SPARED_BYTES, bytes) {
            *self.left_out.entry(trace).or_default() += 1;
        }
        (self.spared, self.needed) = (Arc::new(spared), Arc::new(needed));
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.spared
            .iter()
            .chain(self.full.iter().flat_map(|chunk| chunk.iter()))
            .chain(&self.newest)
    }
}

impl Source for SpanBuffer {
    fn scan(&mut self, filter: Filter<'_>, visit: &mut dyn FnMut(Node)) -> Result<(), String> {
        for (trace, span) in self.entries().filter(|(trace, it)| filter(*trace, (it.start, it.end)))
        {
            let node =
                Node::of(&self.processes[&span.resource], &self.templates.unpack(*trace, span));
            node.into_iter().for_each(&mut *visit);
        }
        Ok(())
    }

    fn process(&self, number: u32) -> Option<&ProcessKey> {
        self.processes.get(&number).map(|process| &**process)
    }

    fn complete_since(&self) -> u64 {
        self.complete_since
    }

    fn has(&self, peer: &Peer) -> bool {
        peer.time.0 >= self.complete_since
            || self.needed.contains(&peer.key.0) && !self.left_out.contains_key(&peer.key.0)
    }
}
