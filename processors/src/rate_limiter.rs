//! Limits the rate of detail: the spans beneath a request's root and phases. A span over the limit
//! is folded, which means that it is left out, and only added to sums on its parent.
//!
//! A span with a child that was sent is never folded, and a child of a folded span is folded too or
//! moved up. So no span that is sent lacks its parent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kernspan_model::keys::{BATCH_SCOPE, is_operator, is_phase};
use kernspan_model::{BoundedMap, Folded, Parentage, Resource, Siblings, Span, TokenBucket, keys};
use kernspan_probe::{os, warn};
use rustc_hash::FxHashMap;

use crate::processor::{Origin, SpanProcessor, process_each};

const SECOND_NS: u64 = 1_000_000_000;
/// So many seconds' worth of detail may come at once.
const BURST_SECONDS: f64 = 2.0;
/// A bucket that still has tokens is refilled only so often.
const REFILL_NS: u64 = SECOND_NS / 1000;
/// No span is this late, so the clock must have been set back.
const CLOCK_STEP_NS: u64 = 30 * SECOND_NS;
/// How long sums wait for the span that they belong on, before they get a span of their own.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 50_000;
/// How many parents, and how many folded spans, are remembered at least. It just fills a hash table.
pub(crate) const REMEMBERED_SPANS: usize = 229_000;

/// A token bucket that runs on the spans' own times, so that a backlog is not taken for a burst.
struct Gate {
    bucket: TokenBucket,
    max_debt: f64,
    now: u64,
    /// Once empty it stays shut until it is half full. Requests then have all their detail or none,
    /// rather than each a random part.
    is_open: bool,
}

impl Gate {
    /// True only if [`is_open_at`](Self::is_open_at) is, and that need not be asked yet.
    #[inline(always)]
    fn has_token_at(&self, ns: u64) -> bool {
        self.is_open && self.bucket.tokens >= 1.0 && ns.abs_diff(self.now) < REFILL_NS
    }

    fn is_open_at(&mut self, ns: u64) -> bool {
        if ns > self.now {
            self.bucket.refill(Duration::from_nanos(ns - self.now));
        }
        if ns > self.now || self.now - ns > CLOCK_STEP_NS {
            self.now = ns;
        }
        self.is_open =
            if self.is_open { self.bucket.tokens >= 1.0 } else { self.bucket.is_half_full() };
        self.is_open
    }
}

/// The sums of the folded children of one span.
struct Waiting {
    sums: Folded,
    /// What carries them if the parent cannot. It lacks only its id and the sums.
    span: Span,
    resource: Arc<Resource>,
    since: Instant,
    /// The parent may have been folded and evicted, so nothing may hang from it.
    is_doubtful: bool,
}

pub(crate) struct DetailRateLimiter<N> {
    next: N,
    folded: u64,
    gate: Option<Gate>,
    /// The parents of spans that were sent, each with a child's start.
    needed: BoundedMap<u64, u64>,
    /// The newest of them, which is kept out of the map until another comes. Its id may be zero.
    last_needed: (u64, u64),
    /// A span that started before this may be needed, though its entry has been evicted.
    needed_before: u64,
    /// The parent and the end of each folded span that could have children.
    gone: BoundedMap<u64, (u64, u64)>,
    /// A span that was begun before this may have a folded parent whose entry has been evicted.
    doubtful_before: u64,
    waiting: FxHashMap<u64, Waiting>,
    now: Instant,
    next_sweep: Instant,
    ids: Rng,
}

impl<N: SpanProcessor> DetailRateLimiter<N> {
    pub fn new(rate: Option<usize>, remembered_spans: usize, next: N) -> Self {
        Self {
            next,
            folded: 0,
            gate: rate.map(|rate| Gate {
                bucket: TokenBucket::new(rate as f64, BURST_SECONDS),
                max_debt: rate as f64,
                now: 0,
                is_open: true,
            }),
            needed: BoundedMap::new(remembered_spans),
            last_needed: (0, 0),
            needed_before: 0,
            gone: BoundedMap::new(remembered_spans),
            doubtful_before: 0,
            waiting: FxHashMap::default(),
            now: Instant::now(),
            next_sweep: Instant::now(),
            ids: Rng::with_seed(os::random_u64()),
        }
    }

    /// Gives sums a span of their own: their parent has left already, or is another SDK's, or lasts long.
    fn summarise(&mut self, is_due: impl Fn(&Waiting) -> bool) {
        let mut due: Vec<_> =
            self.waiting.extract_if(|_, waiting| is_due(waiting)).map(|(_, due)| due).collect();
        due.retain(|waiting| !waiting.is_doubtful);
        // A message holds the spans of one process.
        due.sort_unstable_by_key(|waiting| Arc::as_ptr(&waiting.resource));
        for Waiting { sums, mut span, resource, .. } in due {
            span.context.span = self.ids.u64(1..);
            sums.write_on(&mut span);
            self.send(&resource, &span, Origin::Synthetic);
        }
    }

    #[inline(always)]
    fn send(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if span.parent != self.last_needed.0 && span.parent != 0 {
            self.need_parent_of(span);
        }
        self.next.process(resource, span, origin);
    }

    #[inline(never)]
    fn need_parent_of(&mut self, span: &Span) {
        let (id @ 1.., start) = std::mem::replace(&mut self.last_needed, (span.parent, span.start))
        else {
            return;
        };
        // A device's clock can put a child a little before its parent.
        let before = &mut self.needed_before;
        let evicted = |start: u64| *before = start.saturating_add(SECOND_NS / 100).max(*before);
        self.needed.insert_evicting(id, start, evicted);
    }

    /// Whether a child of `span` may have been sent. It is asked once.
    #[inline(always)]
    fn take_need_of(&mut self, span: &Span) -> bool {
        let is_last = self.last_needed.0 == span.context.span;
        if is_last {
            self.last_needed.0 = 0;
        }
        self.needed.remove(&span.context.span).is_some()
            || is_last
            || span.start < self.needed_before && !span.is_leaf()
    }

    fn fold(
        &mut self,
        resource: &Arc<Resource>,
        span: &Span,
        parent: u64,
        mut sums: Folded,
        is_doubtful: bool,
    ) {
        if self.folded == 0 {
            warn(
                "detail comes faster than KERNSPAN_DETAIL_RATE allows, so some is sent only as sums on its parents",
            );
        }
        self.folded += 1;
        sums.add(Folded::of(span));
        if !span.is_leaf() {
            let evicted =
                |(_, end): (u64, u64)| self.doubtful_before = end.max(self.doubtful_before);
            self.gone.insert_evicting(span.context.span, (parent, span.end), evicted);
        }
        let waiting = self.waiting.entry(parent).or_insert_with(|| Waiting {
            sums: Folded::default(),
            span: Folded::carrier(span, parent, (span.start, span.end)),
            resource: Arc::clone(resource),
            since: self.now,
            is_doubtful,
        });
        waiting.sums.add(sums);
        waiting.span.start = waiting.span.start.min(span.start);
        waiting.span.end = waiting.span.end.max(span.end);
        if self.waiting.len() >= MAX_WAITING {
            self.summarise(|_| true);
        }
    }

    /// The nearest ancestor that has not been folded.
    fn surviving(&self, mut id: u64) -> u64 {
        // The bound is for corrupt ids that form a cycle.
        for _ in 0..4 * kernspan_probe::MAX_DEPTH {
            let Some((parent, _)) = self.gone.get(&id) else { break };
            id = *parent;
        }
        id
    }

    #[inline(never)]
    fn process_over_limit(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        let (id, is_needed) = (span.context.span, self.take_need_of(span));
        let has_folded = self.folded > 0;
        let parent = if has_folded { self.surviving(span.parent) } else { span.parent };
        let below =
            if has_folded { self.waiting.remove(&id).map(|waiting| waiting.sums) } else { None };
        if let Some(gate) = &mut self.gate
            && is_detail(span)
        {
            let is_doubtful = has_folded
                && span.parentage == Parentage::Own
                && begun_at(span) < self.doubtful_before
                && parent != self.last_needed.0
                && self.needed.get(&parent).is_none();
            let may_go = gate.is_open_at(span.end) && parent == span.parent && !is_doubtful;
            let has_links = !span.links.is_empty() && span.scope != BATCH_SCOPE;
            if !may_go && !is_needed && !has_links && !span.resists_folding() {
                return self.fold(resource, span, parent, below.unwrap_or_default(), is_doubtful);
            }
            gate.bucket.tokens = (gate.bucket.tokens - 1.0).max(-gate.max_debt);
        }
        if below.is_none() && parent == span.parent {
            return self.send(resource, span, origin);
        }
        let mut span = Span { parent, ..span.clone() };
        below.inspect(|sums| sums.write_on(&mut span));
        self.send(resource, &span, origin);
    }
}

impl<N: SpanProcessor> SpanProcessor for DetailRateLimiter<N> {
    #[inline(always)]
    fn process(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if let Some(gate) = &mut self.gate {
            if self.folded > 0 || !gate.has_token_at(span.end) {
                return self.process_over_limit(resource, span, origin);
            }
            if is_detail(span) {
                gate.bucket.tokens -= 1.0;
            }
            self.take_need_of(span);
            return self.send(resource, span, origin);
        }
        self.next.process(resource, span, origin);
    }

    fn process_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        if let Some(gate) = &mut self.gate {
            let Some(first) = siblings.each.first() else { return };
            first.write_on(&mut siblings.shared);
            let (span, count) = (&siblings.shared, siblings.each.len() as f64);
            let may_go =
                is_detail(span) && gate.is_open_at(span.end) && gate.bucket.tokens >= count;
            if self.folded > 0 || !may_go {
                return process_each(self, resource, siblings.spans());
            }
            gate.bucket.tokens -= count;
            if span.parent != self.last_needed.0 {
                self.need_parent_of(span);
            }
            siblings.each.iter().for_each(|span| _ = self.needed.remove(&span.id));
        }
        self.next.process_siblings(resource, siblings);
    }

    fn tick(&mut self, now: Instant, flush: bool) {
        self.now = now;
        if flush || now >= self.next_sweep {
            self.next_sweep = now + MAX_WAIT / 4;
            self.summarise(|waiting| flush || now - waiting.since >= MAX_WAIT);
        }
        self.next.tick(now, flush);
    }

    fn folded(&self) -> u64 {
        self.folded + self.next.folded()
    }
}

/// Roots and phases are what a request is found and read by. So is our outermost span under another
/// SDK's, unless it is an operator.
#[inline(always)]
fn is_detail(span: &Span) -> bool {
    let is_inner = span.parentage == Parentage::Own
        || span.is_leaf()
        || is_operator(&span.scope)
        || span.scope == BATCH_SCOPE;
    span.parent != 0 && is_inner && !is_phase(&span.scope)
}

/// A time at which its parent was open.
fn begun_at(span: &Span) -> u64 {
    let delay = if span.is_leaf() { span.count(keys::GPU_QUEUE_DELAY_NS) } else { None };
    span.start.saturating_sub(delay.unwrap_or(0))
}
