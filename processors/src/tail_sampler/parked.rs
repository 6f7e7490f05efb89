//! An ordinary request is *parked*, with its detail, until its *dependants* are decided on, in case one of
//! them is kept. Those of a batch step are its members. Those of a late rank's request are the requests of
//! the other ranks that waited for it.

use std::collections::{BTreeMap, VecDeque};

use kernspan_model::batch::StandIn;
use kernspan_model::collective::{LEAST_WAIT_NS, Wait};
use kernspan_model::keys::{BEHIND_STEP, DECODE};
use kernspan_model::{PackedSpan, Span, TraceId};
use rustc_hash::FxHashMap;

use super::pending::PendingRequest;
use super::policy::{Decision, Reason};

/// What dependants know their request by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// The id of its root.
    Step(u64),
    Rank(TraceId),
}

#[derive(Default)]
struct Dependants {
    undecided: u32,
    is_any_kept: bool,
    /// Their request's place among the parked ones.
    place: Option<u64>,
}

#[derive(Default)]
pub(super) struct Parked {
    dependants: FxHashMap<Key, Dependants>,
    /// Oldest first, with what each holds.
    requests: BTreeMap<u64, (Key, PendingRequest, Decision, usize)>,
    next_place: u64,
    /// The parked ones that need wait no longer.
    ready: VecDeque<Key>,
    parked_bytes: usize,
    is_giving_up: bool,
}

/// The trace of the rank that some device work waited for, if that is another.
#[inline]
pub(super) fn late_trace(work: &Span) -> Option<TraceId> {
    let trace = work.links.first()?.context.trace;
    (Wait::read(work)?.ns >= LEAST_WAIT_NS && trace != work.context.trace).then_some(trace)
}

impl Parked {
    pub fn bytes(&self) -> usize {
        self.parked_bytes + self.dependants.len() * 2 * size_of::<(Key, Dependants)>()
    }

    /// Notes a stand-in whose request is yet to be decided on.
    ///
    /// A step in which all members only decode does not wait for them. There are thousands in one
    /// request, and one that has held them up is kept for being slow itself.
    pub fn expect(&mut self, stand_in: &PackedSpan, name: &str) {
        let is_plain = |it: &&StandIn| {
            it.counts_tokens() && it.mate.is_none() && [DECODE, BEHIND_STEP].contains(&name)
        };
        if let Some(StandIn { step, .. }) = stand_in.stand_in().filter(|it| !is_plain(it)) {
            self.dependants.entry(Key::Step(step.span)).or_default().undecided += 1;
        }
    }

    /// The same for work that has a [`late_trace`].
    pub fn expect_rank(&mut self, late: TraceId) {
        self.dependants.entry(Key::Rank(late)).or_default().undecided += 1;
    }

    /// Takes any span of a request that has been decided on.
    #[inline]
    pub fn settle(&mut self, span: &PackedSpan, is_kept: bool) {
        span.stand_in().inspect(|it| self.count_down(Key::Step(it.step.span), is_kept));
    }

    /// The same, for the late rank that the span may have waited for.
    #[inline]
    pub fn settle_rank(&mut self, span: &PackedSpan, is_kept: bool) {
        span.whole()
            .and_then(late_trace)
            .inspect(|late| self.count_down(Key::Rank(*late), is_kept));
    }

    fn count_down(&mut self, key: Key, is_kept: bool) {
        let Some(dependants) = self.dependants.get_mut(&key) else { return };
        dependants.undecided = dependants.undecided.saturating_sub(1);
        dependants.is_any_kept |= is_kept;
        if dependants.place.is_some() && (is_kept || dependants.undecided == 0) {
            self.ready.push_back(key);
        }
    }

    /// Whether the span of this id is a step with members.
    pub fn has_members(&self, id: u64) -> bool {
        self.dependants.contains_key(&Key::Step(id))
    }

    /// The key to park it under, if it has to wait.
    pub fn dependants_of(&self, request: &PendingRequest) -> Option<Key> {
        let is_free = |key: &Key| self.dependants.get(key).is_some_and(|it| it.place.is_none());
        [Key::Step(request.root().id), Key::Rank(request.trace)].into_iter().find(is_free)
    }

    pub fn park(&mut self, key: Key, mut request: PendingRequest, decision: Decision) {
        if matches!(key, Key::Rank(_)) && !std::mem::replace(&mut request.are_ranks_settled, true) {
            // Two ranks may each have waited for the other. Only a reason of its own keeps another.
            request.spans.iter().for_each(|span| self.settle_rank(span, false));
        }
        let (dependants, bytes) = (self.dependants.entry(key).or_default(), request.bytes());
        if dependants.is_any_kept || dependants.undecided == 0 || self.is_giving_up {
            self.ready.push_back(key);
        }
        self.next_place += 1;
        dependants.place = Some(self.next_place);
        self.parked_bytes += bytes;
        self.requests.insert(self.next_place, (key, request, decision, bytes));
    }

    pub fn forget(&mut self, request: &PendingRequest) {
        if let Some(key) = self.dependants_of(request) {
            self.dependants.remove(&key);
            self.forget(request);
        }
    }

    /// False if none is parked.
    pub fn give_up_oldest(&mut self) -> bool {
        self.ready.extend(self.requests.values().next().map(|(key, ..)| *key));
        !self.requests.is_empty()
    }

    pub fn give_up_all(&mut self) {
        self.is_giving_up = true;
        self.ready.extend(self.requests.values().map(|(key, ..)| *key));
    }

    /// A request to finish, and the reason to keep it if any of its dependants was kept.
    pub fn next_ready(&mut self) -> Option<(PendingRequest, Decision, Option<Reason>)> {
        loop {
            let Some(dependants) = self.dependants.remove(&self.ready.pop_front()?) else {
                continue;
            };
            if let Some((key, request, decision, bytes)) =
                dependants.place.and_then(|place| self.requests.remove(&place))
            {
                self.parked_bytes -= bytes;
                let reason = if matches!(key, Key::Step(_)) { Reason::Batch } else { Reason::Rank };
                return Some((request, decision, dependants.is_any_kept.then_some(reason)));
            }
        }
    }
}
