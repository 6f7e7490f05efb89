//! A large trace, cut into parts that are traces of their own and link to each other.
//!
//! Spans mostly come before their parents, and are not held back. So a part remembers the parents
//! that it lacks. When one comes, the oldest part that lacks it gets the span, and the others a copy.
//! A part that is closed before then gets a placeholder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kernspan_model::{
    BoundedMap, Link, Parentage, Resource, SYNTHETIC_SCOPE, Span, Text, TraceState, Value, keys,
};
use kernspan_probe::{SpanContext, os};
use rustc_hash::{FxHashMap, FxHashSet};

use super::weight::weight;
use crate::processor::{Origin, SpanProcessor};

const CLOSE_AFTER: Duration = Duration::from_secs(10);
const MAX_OPEN_PARTS: usize = 32;

/// A span that has been sent, as far as a copy of it needs.
#[derive(Clone)]
struct Sent {
    part: SpanPart,
    parent: u64,
    /// Its name, start and end, unless it was sent while its trace was small.
    name_and_times: Option<(Text, u64, u64)>,
}

/// The number of a part, and the high half of its trace id.
type SpanPart = (u32, u64);

/// What all large traces share.
pub(super) struct Shared {
    /// A part is full at this weight. The rest of the budget is for ancestors that are not known yet.
    full: usize,
    /// Even if each span lacks another parent, a part of this weight is not overfull.
    pub half: usize,
    /// Device work comes long after its parent, so half of each part is then kept for it.
    pub expects_late_leaves: bool,
    pub now: Instant,
    /// By the low half of the trace id, and the span id.
    sent: BoundedMap<(u64, u64), Sent>,
    ids: Rng,
}

impl Shared {
    pub fn new(budget: usize, sent_spans: usize) -> Self {
        let full = budget - (budget / 10).max(24).min(budget / 2);
        let (sent, ids) = (BoundedMap::new(sent_spans), Rng::with_seed(os::random_u64()));
        Self { full, half: full / 2, expects_late_leaves: false, now: Instant::now(), sent, ids }
    }
}

struct Part {
    /// The original trace is part 1.
    number: u32,
    /// Its trace, and the span that its top spans hang from. The original has no such span.
    root: SpanContext,
    /// That of the span which began it, for its synthetic spans.
    trace_state: TraceState,
    /// The span that leads here from the part before.
    previous: SpanContext,
    /// Of its spans, and of the parents that it lacks.
    weight: usize,
    /// The spans that it has a copy of.
    copies: FxHashSet<u64>,
    /// A span that it has, or will have.
    last_parent: u64,
    times: [u64; 2],
    last_used: Instant,
}

impl Part {
    fn new(
        number: u32,
        root: SpanContext,
        previous: SpanContext,
        span: &Span,
        now: Instant,
    ) -> Self {
        let (copies, times) = (FxHashSet::default(), [span.start, span.end]);
        let trace_state = span.trace_state.clone();
        Self {
            number,
            root,
            trace_state,
            previous,
            weight: 2,
            copies,
            last_parent: 0,
            times,
            last_used: now,
        }
    }

    fn synthetic(&self, id: u64, parent: u64, name: Text, [start, end]: [u64; 2]) -> Span {
        let context = SpanContext { span: id, ..self.root };
        let (trace_state, scope) = (self.trace_state.clone(), SYNTHETIC_SCOPE.into());
        Span { context, trace_state, parent, scope, name, start, end, ..Span::default() }
    }

    /// A link to a span in another part.
    fn link(&self, reason: &'static str, context: SpanContext) -> Link {
        Link { trace_state: self.trace_state.clone(), ..Link::because(reason, context) }
    }
}

pub(super) struct Parts {
    /// Those that are open, oldest first. The original is never closed.
    open: Vec<Part>,
    /// The newest part's number, and the span in it from which the link to the next will hang.
    newest: (u32, SpanContext),
    /// For each parent that has not come, the numbers of the parts that lack it.
    lacking: FxHashMap<u64, Vec<u32>>,
    /// The latest start in the original.
    original_until: u64,
    /// Spans of other parts that started by then. The original may yet need a copy of one, and gets
    /// no placeholder, so these are never evicted.
    straddlers: FxHashMap<u64, Sent>,
    resource: Arc<Resource>,
    pub last_used: Instant,
}

impl Parts {
    /// `log` has the id and the parent of each span so far, and `last` is the last of them.
    pub fn new(
        resource: &Arc<Resource>,
        last: &Span,
        log: &[[u64; 2]],
        weight: usize,
        shared: &mut Shared,
    ) -> Self {
        let [high, low] = last.context.trace;
        let ids: FxHashSet<u64> = log.iter().map(|[id, _]| *id).chain([0]).collect();
        let mut lacking = FxHashMap::default();
        for &[id, parent] in log {
            shared.sent.insert((low, id), Sent { part: (1, high), parent, name_and_times: None });
            if !ids.contains(&parent) {
                lacking.entry(parent).or_insert_with(|| vec![1]);
            }
        }
        let root = SpanContext { span: 0, ..last.context };
        let mut first = Part::new(1, root, SpanContext::NONE, last, shared.now);
        first.weight += weight + lacking.len();
        let (newest, resource) = ((1, last.context), Arc::clone(resource));
        let (original_until, straddlers) = (last.end, FxHashMap::default());
        Self {
            open: vec![first],
            newest,
            lacking,
            original_until,
            straddlers,
            resource,
            last_used: shared.now,
        }
    }

    fn index_of(&self, number: u32) -> Option<usize> {
        self.open.binary_search_by_key(&number, |part| part.number).ok()
    }

    pub fn process(
        &mut self,
        resource: &Arc<Resource>,
        span: &Span,
        origin: Origin,
        shared: &mut Shared,
        next: &mut impl SpanProcessor,
    ) {
        if !Arc::ptr_eq(&self.resource, resource) {
            self.resource = Arc::clone(resource);
        }
        self.last_used = shared.now;
        let (id, weight) = (span.context.span, weight(span));
        let lacked_by = self.lacking.remove(&id).unwrap_or_default();
        let mut lacking: Vec<usize> =
            lacked_by.into_iter().filter_map(|number| self.index_of(number)).collect();
        lacking.sort_unstable();
        lacking.iter().for_each(|index| self.open[*index].weight -= 1);
        let home = match lacking.first() {
            _ if span.parent == 0 => 0,
            Some(index) => *index,
            None => self.part_with_room(span, weight, shared, next),
        };

        let part = &mut self.open[home];
        part.weight += weight;
        part.times = [part.times[0].min(span.start), part.times[1].max(span.end)];
        part.last_used = shared.now;
        let (number, root) = (part.number, part.root);
        let low = root.trace[1];
        if number == 1 {
            self.original_until = self.original_until.max(span.start);
            if self.newest.0 == 1 {
                self.newest.1.span = if span.parent == 0 { id } else { span.parent };
            }
            next.process(resource, span, origin);
            self.provide(home, span.parent, span, shared, next);
        } else {
            // Another SDK's span will never come by here.
            let is_top =
                span.parentage != Parentage::Own && shared.sent.get(&(low, span.parent)).is_none();
            let parent = if is_top { root.span } else { span.parent };
            let context = SpanContext { trace: root.trace, ..span.context };
            next.process(
                resource,
                &Span { context, parent, parentage: Parentage::Own, ..span.clone() },
                origin,
            );
            self.provide(home, if is_top { 0 } else { parent }, span, shared, next);
        }
        if !span.is_leaf() || !lacking.is_empty() {
            let name_and_times = Some((span.name.clone(), span.start, span.end));
            let sent = Sent { part: (number, root.trace[0]), parent: span.parent, name_and_times };
            if number > 1
                && span.start <= self.original_until
                && self.straddlers.len() < shared.full
            {
                self.straddlers.insert(id, sent.clone());
            }
            shared.sent.insert((low, id), sent);
        }
        // Another SDK's child of it is in the original, and would lack its parent there.
        if span.attribute(keys::PINNED).is_some() && !lacking.contains(&0) {
            lacking.push(0);
        }
        for index in lacking.into_iter().filter(|index| *index != home) {
            self.open[index].last_parent = 0;
            self.provide(index, id, span, shared, next);
        }
    }

    /// Its parent's part if that can be, or else the newest, or else a new one.
    fn part_with_room(
        &mut self,
        span: &Span,
        weight: usize,
        shared: &mut Shared,
        next: &mut impl SpanProcessor,
    ) -> usize {
        let has_room = |index: &usize, limit| self.open[*index].weight + weight < limit;
        let parents = shared
            .sent
            .get(&(span.context.trace[1], span.parent))
            .and_then(|sent| self.index_of(sent.part.0));
        let limit =
            if shared.expects_late_leaves && !span.is_leaf() { shared.half } else { shared.full };
        let newest = self.index_of(self.newest.0).filter(|index| has_room(index, limit));
        parents
            .filter(|index| has_room(index, shared.full))
            .or(newest)
            .unwrap_or_else(|| self.begin_part(span, shared, next))
    }

    fn begin_part(
        &mut self,
        span: &Span,
        shared: &mut Shared,
        next: &mut impl SpanProcessor,
    ) -> usize {
        let (number, hook) = (self.newest.0.saturating_add(1), self.newest.1);
        // Samplers further on decide by the low half, and so treat all parts alike.
        let root = SpanContext {
            trace: [shared.ids.u64(1..), hook.trace[1]],
            span: shared.ids.u64(1..),
            ..hook
        };
        let previous = SpanContext { span: shared.ids.u64(1..), ..hook };
        let part = Part::new(number, root, previous, span, shared.now);
        let (name, links) = (keys::PART_FORWARD_LINK.into(), vec![part.link("next", root)]);
        let forward_link = part.synthetic(0, hook.span, name, [span.start; 2]);
        let forward_link = Span { context: previous, links, ..forward_link };
        next.process(&self.resource, &forward_link, Origin::Synthetic);
        self.newest = (number, root);
        self.open.push(part);
        if self.open.len() > MAX_OPEN_PARTS {
            self.close(1, next);
        }
        self.open.len() - 1
    }

    /// Sees to it that a part has the span `id` and its ancestors, now or later. `below` is under them.
    fn provide(
        &mut self,
        index: usize,
        mut id: u64,
        below: &Span,
        shared: &Shared,
        next: &mut impl SpanProcessor,
    ) {
        let part = &mut self.open[index];
        if std::mem::replace(&mut part.last_parent, id) == id {
            return;
        }
        while id != 0 && !part.copies.contains(&id) {
            let Some(sent) =
                shared.sent.get(&(part.root.trace[1], id)).or(self.straddlers.get(&id))
            else {
                let parts = self.lacking.entry(id).or_default();
                if !parts.contains(&part.number) {
                    parts.push(part.number);
                    part.weight += 1;
                }
                return;
            };
            if sent.part.0 == part.number {
                return;
            }
            let (name, start, end) = sent.name_and_times.clone().unwrap_or((
                keys::PART_PLACEHOLDER.into(),
                below.start,
                below.end,
            ));
            let parent = if sent.parent == 0 { part.root.span } else { sent.parent };
            let mut copy = part.synthetic(id, parent, name, [start, end]);
            let real = SpanContext { trace: [sent.part.1, part.root.trace[1]], ..copy.context };
            copy.links.push(part.link("original", real));
            next.process(&self.resource, &copy, Origin::Synthetic);
            part.copies.insert(id);
            part.weight += 1;
            part.times = [part.times[0].min(start), part.times[1].max(end)];
            id = sent.parent;
        }
    }

    pub fn close_idle(&mut self, all: bool, shared: &Shared, next: &mut impl SpanProcessor) {
        for index in (1..self.open.len()).rev() {
            if all || shared.now - self.open[index].last_used >= CLOSE_AFTER {
                self.close(index, next);
            }
        }
    }

    fn close(&mut self, index: usize, next: &mut impl SpanProcessor) {
        let part = self.open.remove(index);
        self.lacking.retain(|id, parts| {
            if parts.contains(&part.number) {
                parts.retain(|number| *number != part.number);
                let placeholder =
                    part.synthetic(*id, part.root.span, keys::PART_PLACEHOLDER.into(), part.times);
                next.process(&self.resource, &placeholder, Origin::Synthetic);
            }
            !parts.is_empty()
        });
        let mut root = part.synthetic(part.root.span, 0, keys::PART_ROOT.into(), part.times);
        let origin = format!("{:032x}", self.open[0].root.trace_id());
        root.attributes.push((keys::TRACE_ORIGIN.into(), Value::Text(origin.into())));
        root.attributes.push((keys::TRACE_PART.into(), Value::Int(part.number.into())));
        root.links.push(part.link("previous", part.previous));
        next.process(&self.resource, &root, Origin::Synthetic);
    }
}
