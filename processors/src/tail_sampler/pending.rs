//! The spans of one trace that wait for a decision, and the cutting of them into requests.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::tree::{parents, request_roots};
use kernspan_model::{PackedSpan, Resource, Span, SpanKind, SpanTemplates, TraceId};
use rustc_hash::FxHashSet;

use super::unfinished::Unfinished;

/// Its entry in the table of traces, and its smallest allocations.
const OVERHEAD_BYTES: usize = 2 * size_of::<PendingTrace>() + 128;

/// The spans of one trace that wait for a decision.
pub(super) struct PendingTrace {
    /// What has not been taken out as a request. It has no root.
    pub rest: PendingRequest,
    /// When it was begun, last folded early, or last had a request decided.
    pub since: Instant,
    pub last_used: Instant,
    /// A large trace is not gone through again before this.
    pub rests_until: Instant,
    /// Whether a request of the trace has been decided on, so that spans may be late for it.
    pub is_after_decision: bool,
    /// Whether a check for such spans is due.
    pub expects_late_check: bool,
    heap_bytes: usize,
    roots: usize,
}

impl PendingTrace {
    pub fn new(trace: TraceId, now: Instant, is_after_decision: bool) -> Self {
        Self {
            rest: PendingRequest { trace, ..PendingRequest::default() },
            since: now,
            last_used: now,
            rests_until: now,
            is_after_decision,
            expects_late_check: false,
            heap_bytes: 0,
            roots: 0,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + self.rest.spans.capacity() * size_of::<PackedSpan>()
            + self.heap_bytes
            + 16 * self.rest.needed.len()
    }

    #[inline]
    pub fn push(&mut self, resource: &Arc<Resource>, mut span: PackedSpan) {
        let known = self.rest.resources.iter().rposition(|known| Arc::ptr_eq(known, resource));
        span.resource = known.unwrap_or_else(|| {
            self.rest.resources.push(Arc::clone(resource));
            self.rest.resources.len() - 1
        }) as u32;
        if self.rest.spans.len() == self.rest.spans.capacity() && self.rest.spans.len() >= 1 << 14 {
            // Doubling would take a large request far past the cap at one stroke.
            self.rest.spans.reserve_exact(self.rest.spans.len() / 8);
        }
        self.heap_bytes += span.heap_bytes();
        self.roots += usize::from(span.is_root);
        self.rest.spans.push(span);
    }

    /// Must follow each change to the spans but [`push`](Self::push).
    pub fn recount(&mut self) {
        self.rest.spans.shrink_to_fit();
        self.heap_bytes = self.rest.spans.iter().map(PackedSpan::heap_bytes).sum();
        self.roots = self.rest.spans.iter().filter(|span| span.is_root).count();
    }

    pub fn has_roots(&self) -> bool {
        self.roots > 0
    }

    /// The ids of its roots, and of the markers that may be the outermost of late work.
    pub fn tops(&self) -> impl Iterator<Item = u64> {
        let parents = parents(&self.rest.spans).into_iter().enumerate().zip(&self.rest.spans);
        let tops =
            parents.filter(|((at, parent), it)| it.is_root || at == parent && it.kind.is_marker());
        tops.map(|(_, top)| top.id)
    }

    pub fn has_only_added(&self) -> bool {
        !self.rest.spans.is_empty() && self.rest.spans.iter().all(|span| span.kind.is_added())
    }

    pub fn has_only_sums(&self) -> bool {
        self.rest.spans.iter().all(|span| span.kind == SpanKind::Folded)
    }

    pub fn is_spent(&self) -> bool {
        self.rest.spans.is_empty() && self.rest.needed.is_empty()
    }

    /// Takes out the requests of those `roots` that lie under no other span here.
    ///
    /// A root with no parent also gets the spans of its process whose parents are missing, unless
    /// those are known to be `unfinished`.
    pub fn take_requests(
        &mut self,
        roots: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
    ) -> Vec<PendingRequest> {
        let is_due = |span: &PackedSpan| span.is_root && roots.contains(&span.id);
        let unfinished = unfinished.filter(|it| it.has_trace(self.rest.trace));
        let is_all_of_it =
            self.roots == 1 && self.rest.resources.len() == 1 && unfinished.is_none();
        let requests = if is_all_of_it
            && let Some(root) = self.rest.spans.iter().rposition(|it| is_due(it) && it.parent == 0)
        {
            vec![PendingRequest { root, ..self.take(|| true) }]
        } else if self.roots > 0 {
            let adopts = |root: &PackedSpan, orphan: &PackedSpan| {
                !orphan.is_root
                    && (orphan.resource == root.resource || orphan.kind == SpanKind::Stall)
                    && !unfinished.is_some_and(|it| it.has_span(orphan.parent))
            };
            let requests = self.rest.split_off(&request_roots(&self.rest.spans, is_due, adopts));
            self.recount();
            requests
        } else {
            Vec::new()
        };
        if !requests.is_empty() {
            self.since = self.last_used;
        }
        requests
    }

    /// Takes out the spans for which `is_chosen` holds, which is asked of each in turn. The result
    /// has no root.
    pub fn take(&mut self, mut is_chosen: impl FnMut() -> bool) -> PendingRequest {
        let (mut taken, rest) = (self.rest.empty_like(), &mut self.rest);
        taken.spans = std::mem::take(&mut rest.spans);
        rest.spans = taken.spans.extract_if(.., |_| !is_chosen()).collect();
        if !rest.needed.is_empty() {
            taken.needed.extend(taken.spans.iter().filter_map(|span| rest.needed.take(&span.id)));
        }
        self.recount();
        taken
    }
}

/// Our outermost span, and all beneath it.
#[derive(Default)]
pub(super) struct PendingRequest {
    pub trace: TraceId,
    /// In the order in which they came.
    pub spans: Vec<PackedSpan>,
    /// An index into `spans`.
    pub root: usize,
    pub resources: Vec<Arc<Resource>>,
    /// Spans that must be exported, because children of theirs have been.
    pub needed: FxHashSet<u64>,
    pub is_partly_folded: bool,
    /// Whether the ranks that it waited for have been told of its fate.
    pub are_ranks_settled: bool,
}

impl PendingRequest {
    pub fn root(&self) -> &PackedSpan {
        &self.spans[self.root]
    }

    fn empty_like(&self) -> Self {
        let (spans, needed) = Default::default();
        Self { spans, needed, root: 0, resources: self.resources.clone(), ..*self }
    }

    /// Takes out each span for which `roots` has the index of a root, into that root's request.
    /// [`root`](Self::root) is stale afterwards.
    pub fn split_off(&mut self, roots: &[Option<usize>]) -> Vec<Self> {
        let indices: Vec<_> = (0..roots.len()).filter(|at| roots[*at] == Some(*at)).collect();
        let mut parts: Vec<_> = indices.iter().map(|_| self.empty_like()).collect();
        if parts.is_empty() {
            return parts;
        }
        for (index, span) in std::mem::take(&mut self.spans).into_iter().enumerate() {
            let Some(place) = roots[index].and_then(|root| indices.binary_search(&root).ok())
            else {
                self.spans.push(span);
                continue;
            };
            let part = &mut parts[place];
            if indices[place] == index {
                part.root = part.spans.len();
            }
            if !self.needed.is_empty() {
                part.needed.extend(self.needed.take(&span.id));
            }
            part.spans.push(span);
        }
        parts
    }

    /// Undoes [`split_off`](Self::split_off) for one part.
    pub fn take_back(&mut self, part: Self) {
        self.spans.extend(part.spans);
        self.needed.extend(part.needed);
    }

    pub fn resource_of(&self, span: &PackedSpan) -> &Arc<Resource> {
        &self.resources[span.resource as usize]
    }

    /// Its spans, the root among them, each with its process.
    pub fn unpacked<'a>(
        &'a self,
        templates: &'a SpanTemplates,
    ) -> impl Iterator<Item = (&'a Arc<Resource>, Span)> {
        let spans = self.spans.iter().filter(|span| span.kind != SpanKind::Folded);
        spans.map(|span| (self.resource_of(span), templates.unpack(self.trace, span)))
    }

    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + self.spans.capacity() * size_of::<PackedSpan>()
            + self.spans.iter().map(PackedSpan::heap_bytes).sum::<usize>()
    }
}
