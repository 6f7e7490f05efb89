//! The spans of one trace that wait for a decision, and the cutting of them into requests.

use std::sync::Arc;
use std::time::Instant;

use kernspan_engine::{Resource, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::TraceId;
use super::held::{Held, Kind, Looks, Rest};

/// Its entry in the table of traces, and its smallest allocations.
const OVERHEAD_BYTES: usize = 2 * size_of::<Open>() + 128;

/// The index of each span's parent, or its own where the parent is not there.
pub(super) fn parents(held: &[Held]) -> Vec<usize> {
    let can_be_parent = |(_, held): &(_, &Held)| matches!(held.kind, Kind::Marker | Kind::Phase);
    // Most spans are no parent, and need not be in the table.
    let mut indices: FxHashMap<u64, Option<usize>> = FxHashMap::default();
    for siblings in held.chunk_by(|a, b| a.parent == b.parent) {
        indices.insert(siblings[0].parent, None);
    }
    for (index, held) in held.iter().enumerate().filter(can_be_parent) {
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
    heap_bytes: usize,
    roots: usize,
}

impl Open {
    pub fn new(now: Instant) -> Self {
        let (held, resources, needed) = Default::default();
        Self {
            held,
            resources,
            needed,
            was_thinned: false,
            since: now,
            last_used: now,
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
    /// A root with no parent also gets the spans of its process whose parents are missing.
    pub fn take_requests(&mut self, trace: TraceId, roots: &[u64]) -> Vec<Request> {
        let mut held = std::mem::take(&mut self.held);
        let is_all_of_it = self.roots == 1 && self.resources.len() == 1;
        let mut groups = Vec::new();
        if is_all_of_it
            && held
                .iter()
                .rev()
                .any(|held| held.is_root && held.parent == 0 && roots.contains(&held.id))
        {
            groups.push(std::mem::take(&mut held));
        } else if self.roots > 0 {
            let tops = nearest(&parents(&held), |_| false);
            let roots: FxHashSet<_> = roots.iter().collect();
            let is_due = |index: &usize| {
                tops[*index] == *index && held[*index].is_root && roots.contains(&held[*index].id)
            };
            let due: Vec<usize> = (0..held.len()).filter(is_due).collect();
            let whole = due.iter().position(|index| held[*index].parent == 0);
            let group_of = |top: &usize| {
                let adopts = |group: &usize| {
                    !held[*top].is_root && held[due[*group]].resource == held[*top].resource
                };
                due.binary_search(top).ok().or(whole.filter(adopts))
            };
            let places: Vec<_> = tops.iter().map(group_of).collect();
            groups.resize_with(due.len(), Vec::new);
            for (span, place) in std::mem::take(&mut held).into_iter().zip(places) {
                place.map_or(&mut held, |group| &mut groups[group]).push(span);
            }
        }
        self.replace_held(held);
        if !groups.is_empty() {
            self.since = self.last_used;
        }
        let requests = groups.into_iter().map(|held| {
            let request = self.request(trace, held);
            let is_own_top = |index: &usize| {
                request.held[*index].is_root && {
                    let parent = request.held[*index].parent;
                    parent == 0 || request.held.iter().all(|held| held.id != parent)
                }
            };
            Request { root: (0..request.held.len()).rfind(is_own_top).unwrap_or(0), ..request }
        });
        requests.collect()
    }

    /// Takes out what has come of a request after the decision: the spans of its process, and
    /// stand-ins. The result has no root.
    pub fn take_late(&mut self, trace: TraceId, process: &Arc<Resource>) -> Request {
        let is_late = |held: &Held| {
            !held.is_root
                && (held.kind == Kind::StandIn
                    || Arc::ptr_eq(&self.resources[held.resource as usize], process))
        };
        let (late, rest) = std::mem::take(&mut self.held).into_iter().partition(is_late);
        self.replace_held(rest);
        self.needed.clear();
        self.request(trace, late)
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
