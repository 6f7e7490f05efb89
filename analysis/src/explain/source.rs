//! Spans that can be read more than once.

use std::sync::Arc;

use kernspan_model::intervals::Interval;
use kernspan_model::{ProcessKey, Processes, Resource, Span, TraceId};
use rustc_hash::FxHashMap;

use super::node::Node;

/// Takes some spans of one process.
pub type Visitor<'a> = dyn FnMut(&Arc<Resource>, &[Box<Span>]) + 'a;
/// Gives all spans to a visitor, the same each time that it is called, or says why it cannot.
pub type Reader<'a> = dyn FnMut(&mut Visitor<'_>) -> Result<(), String> + 'a;
/// Chooses spans by their trace and their time.
pub(crate) type Filter<'a> = &'a dyn Fn(TraceId, Interval) -> bool;
pub(crate) type SpanVisitor<'a> = &'a mut dyn FnMut(&Arc<ProcessKey>, &Span);

pub(crate) trait Source {
    /// Gives `visit` the spans that `filter` chooses.
    fn spans(&mut self, filter: Filter<'_>, visit: SpanVisitor<'_>) -> Result<(), String>;

    /// The same, as nodes.
    fn scan(&mut self, filter: Filter<'_>, visit: &mut dyn FnMut(Node)) -> Result<(), String> {
        self.spans(filter, &mut |process, span| {
            Node::of(process, span).into_iter().for_each(&mut *visit)
        })
    }

    /// A process that a scan has met.
    fn process(&self, number: u32) -> Option<&ProcessKey>;

    /// Spans that ended before this may have been evicted.
    fn complete_since(&self) -> u64 {
        0
    }

    /// How many spans it lacks of a trace's request that began at some time. `None` if it cannot tell.
    fn missing(&self, _: TraceId, _: u64) -> Option<u64> {
        Some(0)
    }
}

/// The source that a [`Reader`] is.
pub(crate) struct Input<'a, 'b> {
    read: &'a mut Reader<'b>,
    numbering: Processes,
    processes: FxHashMap<u32, Arc<ProcessKey>>,
}

impl<'a, 'b> Input<'a, 'b> {
    pub fn new(read: &'a mut Reader<'b>) -> Self {
        Self { read, numbering: Processes::default(), processes: FxHashMap::default() }
    }

    /// Gives `visit` each span that has a possible time.
    #[inline]
    pub fn each(&mut self, mut visit: impl FnMut(&Arc<ProcessKey>, &Span)) -> Result<(), String> {
        (self.read)(&mut |resource, spans| {
            let process = self.numbering.of(resource);
            spans
                .iter()
                .filter(|span| span.has_possible_times())
                .for_each(|span| visit(&process, span));
            self.processes.insert(process.number, process);
        })
    }
}

impl Source for Input<'_, '_> {
    fn spans(&mut self, filter: Filter<'_>, visit: SpanVisitor<'_>) -> Result<(), String> {
        self.each(|process, span| {
            if filter(span.context.trace, (span.start, span.end)) {
                visit(process, span);
            }
        })
    }

    fn process(&self, number: u32) -> Option<&ProcessKey> {
        self.processes.get(&number).map(|process| &**process)
    }
}
