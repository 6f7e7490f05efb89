//! The spans of one trace that wait for a decision, and the cutting of them into requests.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::{Resource, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::TraceId;
use super::held::{Held, Kind, Looks, Rest};
use super::unfinished::Unfinished;

/// Its entry in the table of traces, and its smallest allocations.
const OVERHEAD_BYTES: usize = 2 * size_of::<Open>() + 128;

/// The index of each span's parent, or its own where the parent is not there.
pub(super) fn parents(held: &[Held]) -> Vec<usize> {
    // Most spans are no parent, and need not be in the table.
    let mut indices: FxHashMap<u64, Option<usize>> = FxHashMap::default();
    for siblings in held.chunk_by(|a, b| a.parent == b.parent) {
        indices.insert(siblings[0].parent, None);
    }
    for (index, held) in held.iter().enumerate().filter(|(_, held)| held.is_marker()) {
        if let Some(place) = indices.get_mut(&held.id) {
            *place = Some(index);
        }
    }
    held.iter().enumerate().map(|(index, held)| indices[&held.parent].unwrap_or(index)).collect()
}

/// For each span, the nearest of itself and its ancestors at which `stops` holds, or else the topmost.
pub(super) fn nearest(parents: &[usize], stops: impl Fn(usize) -> bool) -> Vec<usize> {
    const UNKNOWN: usize = usize::MAX;
    let (mut found, mut path) = (vec![UNKNOWN; parents.len()], Vec::new());
    for mut index in 0..parents.len() {
        // Marking the path as it is walked also ends a circle of scribbled ids.
        while found[index] == UNKNOWN {
            found[index] = index;
            if stops(index) {
                break;
            }
            path.push(index);
            index = parents[index];
        }
        let top = found[index];
        path.drain(..).for_each(|below| found[below] = top);
    }
    found
}

pub(super) struct Open {
    pub held: Vec<Held>,
    pub resources: Vec<Arc<Resource>>,
    /// Spans that have not come, and have children that were let go.
    pub needed: FxHashSet<u64>,
    pub was_thinned: bool,
    /// When it was begun, last thinned, or last had a request decided.
    pub since: Instant,
    pub last_used: Instant,
    /// A large trace is not gone through again before this.
    pub rests_until: Instant,
    /// Whether a request of the trace has been decided on, so that spans may be late for it.
    pub is_after_decision: bool,
    /// Whether a look at such spans is due.
    pub expects_look: bool,
    heap_bytes: usize,
    roots: usize,
}

impl Open {
    pub fn new(now: Instant, is_after_decision: bool) -> Self {
        let (held, resources, needed) = Default::default();
        Self {
            held,
            resources,
            needed,
            was_thinned: false,
            since: now,
            last_used: now,
            rests_until: now,
            is_after_decision,
            expects_look: false,
            heap_bytes: 0,
            roots: 0,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + self.held.capacity() * size_of::<Held>()
            + self.heap_bytes
            + 16 * self.needed.len()
    }

    #[inline]
    pub fn push(&mut self, resource: &Arc<Resource>, held: Held) {
        let known = self.resources.iter().rposition(|known| Arc::ptr_eq(known, resource));
        let resource = known.unwrap_or_else(|| {
            self.resources.push(Arc::clone(resource));
            self.resources.len() - 1
        }) as u32;
        if self.held.len() == self.held.capacity() && self.held.len() >= 1 << 14 {
            // Doubling would take a large request far past the cap at one stroke.
            self.held.reserve_exact(self.held.len() / 8);
        }
        self.heap_bytes += held.heap_bytes();
        self.roots += usize::from(held.is_root);
        self.held.push(Held { resource, ..held });
    }

    pub fn replace_held(&mut self, mut held: Vec<Held>) {
        held.shrink_to_fit();
        self.heap_bytes = held.iter().map(Held::heap_bytes).sum();
        self.roots = held.iter().filter(|held| held.is_root).count();
        self.held = held;
    }

    pub fn has_roots(&self) -> bool {
        self.roots > 0
    }

    /// The ids of its roots, and of the markers that may be the outermost of late work.
    pub fn tops(&self) -> impl Iterator<Item = u64> {
        let parents = parents(&self.held).into_iter().enumerate().zip(&self.held);
        let tops =
            parents.filter(|((at, parent), it)| it.is_root || at == parent && it.is_marker());
        tops.map(|(_, top)| top.id)
    }

    pub fn has_only_stand_ins(&self) -> bool {
        !self.held.is_empty() && self.held.iter().all(|held| held.kind == Kind::StandIn)
    }

    pub fn has_only_sums(&self) -> bool {
        self.held.iter().all(|held| held.kind == Kind::Sums)
    }

    pub fn is_spent(&self) -> bool {
        self.held.is_empty() && self.needed.is_empty()
    }

    fn request(&mut self, trace: TraceId, held: Vec<Held>) -> Request {
        let needed = if self.needed.is_empty() {
            Default::default()
        } else {
            held.iter().filter_map(|held| self.needed.take(&held.id)).collect()
        };
        Request {
            trace,
            held,
            root: 0,
            resources: self.resources.clone(),
            needed,
            was_thinned: self.was_thinned,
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
    ) -> Vec<Request> {
        let is_due = |held: &Held| held.is_root && roots.contains(&held.id);
        let unfinished = unfinished.filter(|it| it.has_trace(trace));
        let is_all_of_it = self.roots == 1 && self.resources.len() == 1 && unfinished.is_none();
        let requests = if is_all_of_it
            && let Some(root) = self.held.iter().rposition(|it| is_due(it) && it.parent == 0)
        {
            let held = std::mem::take(&mut self.held);
            self.replace_held(Vec::new());
            vec![Request { root, ..self.request(trace, held) }]
        } else if self.roots > 0 {
            let held = &self.held;
            let tops = nearest(&parents(held), |_| false);
            let is_due = |index: usize| tops[index] == index && is_due(&held[index]);
            let whole = (0..held.len()).find(|index| held[*index].parent == 0 && is_due(*index));
            let root_of = |top: &usize| {
                let adopts = |whole: &usize| {
                    let top = &held[*top];
                    !top.is_root
                        && top.resource == held[*whole].resource
                        && !unfinished.is_some_and(|it| it.has_span(top.parent))
                };
                if is_due(*top) { Some(*top) } else { whole.filter(adopts) }
            };
            let places: Vec<_> = tops.iter().map(root_of).collect();
            let held = std::mem::take(&mut self.held);
            let mut rest = self.request(trace, held);
            let requests = rest.split_off(&places);
            self.needed.extend(rest.needed);
            self.replace_held(rest.held);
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
    pub fn take(&mut self, trace: TraceId, chosen: &[bool]) -> Request {
        let mut chosen = chosen.iter();
        let taken = self.held.extract_if(.., |_| chosen.next() == Some(&true)).collect();
        let (taken, rest) = (self.request(trace, taken), std::mem::take(&mut self.held));
        self.replace_held(rest);
        taken
    }
}

/// Our outermost span, and all beneath it.
pub(super) struct Request {
    pub trace: TraceId,
    /// In the order in which they came.
    pub held: Vec<Held>,
    /// An index into `held`.
    pub root: usize,
    pub resources: Vec<Arc<Resource>>,
    /// Spans that must be let go, because children of theirs have been.
    pub needed: FxHashSet<u64>,
    pub was_thinned: bool,
}

impl Request {
    pub fn root(&self) -> &Held {
        &self.held[self.root]
    }

    /// Takes out each span for which `roots` has the index of a root, into that root's request.
    /// [`root`](Self::root) is stale afterwards.
    pub fn split_off(&mut self, roots: &[Option<usize>]) -> Vec<Self> {
        let indices: Vec<_> = (0..roots.len()).filter(|at| roots[*at] == Some(*at)).collect();
        let part = |_| Self {
            held: Vec::new(),
            resources: self.resources.clone(),
            needed: FxHashSet::default(),
            ..*self
        };
        let mut parts: Vec<_> = indices.iter().map(part).collect();
        if parts.is_empty() {
            return parts;
        }
        for (index, held) in std::mem::take(&mut self.held).into_iter().enumerate() {
            let Some(place) = roots[index].and_then(|root| indices.binary_search(&root).ok())
            else {
                self.held.push(held);
                continue;
            };
            let part = &mut parts[place];
            if indices[place] == index {
                part.root = part.held.len();
            }
            if !self.needed.is_empty() {
                part.needed.extend(self.needed.take(&held.id));
            }
            part.held.push(held);
        }
        parts
    }

    /// Undoes [`split_off`](Self::split_off) for one part.
    pub fn take_back(&mut self, part: Self) {
        self.held.extend(part.held);
        self.needed.extend(part.needed);
    }

    pub fn replace_root(&mut self, root: Span) {
        self.held[self.root].rest = Rest::Whole(Box::new(root));
    }

    pub fn resource_of(&self, held: &Held) -> &Arc<Resource> {
        &self.resources[held.resource as usize]
    }

    /// Its spans, the root among them, each with its process.
    pub fn spans<'a>(
        &'a self,
        looks: &'a Looks,
    ) -> impl Iterator<Item = (&'a Arc<Resource>, Span)> {
        let spans = self.held.iter().filter(|held| held.kind != Kind::Sums);
        spans.map(|held| (self.resource_of(held), looks.unpack(self.trace, held)))
    }

    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + self.held.capacity() * size_of::<Held>()
            + self.held.iter().map(Held::heap_bytes).sum::<usize>()
    }
}
