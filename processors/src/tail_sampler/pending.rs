//! The spans of one trace that wait for a decision, and the cutting of them into requests.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::tree::{TreeNode, parents, request_roots};
use kernspan_model::{PackedSpan, Payload, Resource, Span, SpanKind, SpanTemplates, TraceId};
use rustc_hash::FxHashSet;

use super::unfinished::Unfinished;

/// Its entry in the table of traces, and its smallest allocations.
const OVERHEAD_BYTES: usize = 2 * size_of::<PendingTrace>() + 128;

/// The spans of one trace that wait for a decision.
pub(super) struct PendingTrace {
    pub spans: Vec<PackedSpan>,
    pub resources: Vec<Arc<Resource>>,
    /// Spans that have not come, and have children that were exported.
    pub needed: FxHashSet<u64>,
    pub is_partly_folded: bool,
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
    pub fn new(now: Instant, is_after_decision: bool) -> Self {
        let (spans, resources, needed) = Default::default();
        Self {
            spans,
            resources,
            needed,
            is_partly_folded: false,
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
            + self.spans.capacity() * size_of::<PackedSpan>()
            + self.heap_bytes
            + 16 * self.needed.len()
    }

    #[inline]
    pub fn push(&mut self, resource: &Arc<Resource>, mut span: PackedSpan) {
        let known = self.resources.iter().rposition(|known| Arc::ptr_eq(known, resource));
        span.resource = known.unwrap_or_else(|| {
            self.resources.push(Arc::clone(resource));
            self.resources.len() - 1
        }) as u32;
        if self.spans.len() == self.spans.capacity() && self.spans.len() >= 1 << 14 {
            // Doubling would take a large request far past the cap at one stroke.
            self.spans.reserve_exact(self.spans.len() / 8);
        }
        self.heap_bytes += span.heap_bytes();
        self.roots += usize::from(span.is_root);
        self.spans.push(span);
    }

    pub fn replace_spans(&mut self, mut spans: Vec<PackedSpan>) {
        spans.shrink_to_fit();
        self.heap_bytes = spans.iter().map(PackedSpan::heap_bytes).sum();
        self.roots = spans.iter().filter(|span| span.is_root).count();
        self.spans = spans;
    }

    pub fn has_roots(&self) -> bool {
        self.roots > 0
    }

    /// The ids of its roots, and of the markers that may be the outermost of late work.
    pub fn tops(&self) -> impl Iterator<Item = u64> {
        let parents = parents(&self.spans).into_iter().enumerate().zip(&self.spans);
        let tops =
            parents.filter(|((at, parent), it)| it.is_root || at == parent && it.is_marker());
        tops.map(|(_, top)| top.id)
    }

    pub fn has_only_stand_ins(&self) -> bool {
        !self.spans.is_empty() && self.spans.iter().all(|span| span.kind == SpanKind::StandIn)
    }

    pub fn has_only_sums(&self) -> bool {
        self.spans.iter().all(|span| span.kind == SpanKind::Folded)
    }

    pub fn is_spent(&self) -> bool {
        self.spans.is_empty() && self.needed.is_empty()
    }

    fn request(&mut self, trace: TraceId, spans: Vec<PackedSpan>) -> PendingRequest {
        let needed = if self.needed.is_empty() {
            Default::default()
        } else {
            spans.iter().filter_map(|span| self.needed.take(&span.id)).collect()
        };
        PendingRequest {
            trace,
            spans,
            root: 0,
            resources: self.resources.clone(),
            needed,
            is_partly_folded: self.is_partly_folded,
        }
    }

    /// Takes out the requests of those `roots` that lie under no other span here.
    ///
    /// A root with no parent also gets the spans of its process whose parents are missing, unless
    /// those are known to be `unfinished`.
    pub fn take_requests(
        &mut self,
        trace: TraceId,
        roots: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
    ) -> Vec<PendingRequest> {
        let is_due = |span: &PackedSpan| span.is_root && roots.contains(&span.id);
        let unfinished = unfinished.filter(|it| it.has_trace(trace));
        let is_all_of_it = self.roots == 1 && self.resources.len() == 1 && unfinished.is_none();
        let requests = if is_all_of_it
            && let Some(root) = self.spans.iter().rposition(|it| is_due(it) && it.parent == 0)
        {
            let spans = std::mem::take(&mut self.spans);
            self.replace_spans(Vec::new());
            vec![PendingRequest { root, ..self.request(trace, spans) }]
        } else if self.roots > 0 {
            let adopts = |root: &PackedSpan, orphan: &PackedSpan| {
                !orphan.is_root
                    && orphan.resource == root.resource
                    && !unfinished.is_some_and(|it| it.has_span(orphan.parent))
            };
            let places = request_roots(&self.spans, is_due, adopts);
            let spans = std::mem::take(&mut self.spans);
            let mut rest = self.request(trace, spans);
            let requests = rest.split_off(&places);
            self.needed.extend(rest.needed);
            self.replace_spans(rest.spans);
            requests
        } else {
            Vec::new()
        };
        if !requests.is_empty() {
            self.since = self.last_used;
        }
        requests
    }

    /// Takes out the spans for which `chosen` is true. The result has no root.
    pub fn take(&mut self, trace: TraceId, chosen: &[bool]) -> PendingRequest {
        let mut chosen = chosen.iter();
        let taken = self.spans.extract_if(.., |_| chosen.next() == Some(&true)).collect();
        let (taken, rest) = (self.request(trace, taken), std::mem::take(&mut self.spans));
        self.replace_spans(rest);
        taken
    }
}

/// Our outermost span, and all beneath it.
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
}

impl PendingRequest {
    pub fn root(&self) -> &PackedSpan {
        &self.spans[self.root]
    }

    /// Takes out each span for which `roots` has the index of a root, into that root's request.
    /// [`root`](Self::root) is stale afterwards.
    pub fn split_off(&mut self, roots: &[Option<usize>]) -> Vec<Self> {
        let indices: Vec<_> = (0..roots.len()).filter(|at| roots[*at] == Some(*at)).collect();
        let part = |_| Self {
            spans: Vec::new(),
            resources: self.resources.clone(),
            needed: FxHashSet::default(),
            ..*self
        };
        let mut parts: Vec<_> = indices.iter().map(part).collect();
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

    pub fn replace_root(&mut self, root: Span) {
        self.spans[self.root].payload = Payload::Whole(Box::new(root));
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
