//! Tail sampling, which is `--keep slow`: the choice of what to export is made after a request has
//! ended, when it is known how long it took.
//!
//! The sampler holds each request's spans until its device records are in. Then it exports them all,
//! or only the root and the phases with sums of the rest. This file has the timing and the memory
//! limit; [`state`] has the decision on one request.

mod fold;
mod outliving;
mod output;
mod parked;
mod pending;
mod policy;
mod rows;
mod state;
mod unfinished;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::{
    Departures, Release, Resource, SlowCount, Span, SpanKind, TailSampling, TraceId, Traced,
    Urgency,
};
use kernspan_probe::warn;
use parked::late_trace;
use pending::{PendingRequest, PendingTrace};
use policy::Decision;
pub use policy::SamplingPolicy;
use rustc_hash::{FxHashMap, FxHashSet};
use state::Ended;
pub use state::TailSampler;
use unfinished::Unfinished;

/// How long an ended request waits for spans of other threads and processes.
const LINGER: Duration = Duration::from_millis(200);
/// The same, where device records, or stalls with slow symbols, come too.
const DEVICE_LINGER: Duration = Duration::from_millis(1500);
/// A request that stays open for longer has its detail so far folded.
const MAX_AGE: Duration = Duration::from_secs(300);
/// After this, stand-ins and stalls with no request around them are taken to belong to another engine's.
const STAND_IN_PATIENCE: Duration = Duration::from_secs(15);
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// A sweep goes through all that a trace holds, so it leaves the trace alone afterwards for this
/// long for each span that is left. That bounds the share of the time that a large trace takes.
const REST_PER_SPAN: Duration = Duration::from_micros(10);
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

impl TailSampler {
    /// About how much memory the spans take that wait for a decision.
    pub fn held_bytes(&self) -> usize {
        self.open_bytes + self.parked.bytes() + self.ended.len() * size_of::<Ended>()
    }

    /// [`TailSampling::advance`], at a time of the caller's choosing.
    pub fn advance_to(
        &mut self,
        now: Instant,
        traced: &dyn Traced,
        urgency: Urgency,
        release: Release<'_>,
    ) {
        self.put_back_current();
        if urgency == Urgency::Routine {
            self.passes = [now, self.passes[0]];
        }
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.now, now));
        self.evaluator.pass_time(elapsed);
        self.explainer.pass_time(elapsed);
        let linger = if traced.has_late_spans() { DEVICE_LINGER } else { LINGER };
        let unfinished = Unfinished::new(traced);
        let unfinished = Some(&unfinished);
        if urgency >= Urgency::Flush {
            // The first round finds the work that has outlived its request.
            (0..2).for_each(|_| self.decide_first(self.ended.len(), None, unfinished, release));
        } else if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            let due = self.ended.partition_point(|ended| ended.at + linger <= self.passes[1]);
            self.decide_first(due, Some(now), unfinished, release);
        }
        if urgency == Urgency::End {
            self.fold_early_where(|_| true, unfinished, release);
            self.ended.clear();
            self.open.clear();
            self.open_bytes = 0;
            self.parked.give_up_all();
        } else if now >= self.next_tidying {
            self.next_tidying = now + TIDY_INTERVAL;
            self.tidy(now, unfinished, release);
        }
        self.finish_parked(release);
        self.output.flush(release);
    }

    #[inline]
    fn hold(&mut self, resource: &Arc<Resource>, span: &Span, release: Release<'_>) {
        let trace = span.context.trace;
        // Another SDK has sampled its own spans, and a decision written on a copy would reach no backend.
        // A copy that lies inside a request is held with it, since it is the parent of what lies beneath.
        let packed = if span.is_imported() && span.is_outermost() {
            None
        } else {
            self.templates.pack(span, true)
        };
        let Some(packed) = packed else {
            self.explainer.see_surroundings(resource, span);
            return self.output.put(resource, span.clone(), release);
        };
        match packed.kind {
            SpanKind::Work => {
                self.explainer.see_work(resource, span);
                let late = late_trace(span).filter(|it| self.decided.get(it).is_none());
                late.inspect(|late| self.parked.expect_rank(*late));
            }
            SpanKind::StandIn => self.parked.expect(&packed, &span.name),
            _ if packed.is_root => self.explainer.see_root(span),
            _ => {}
        }
        if self.current.as_ref().is_none_or(|(current, _)| *current != trace) {
            self.put_back_current();
            let open = self.open.remove(&trace);
            self.open_bytes -= open.as_ref().map_or(0, PendingTrace::bytes);
            let mut open = open.unwrap_or_else(|| {
                PendingTrace::new(trace, self.passes[0], self.decided.get(&trace).is_some())
            });
            open.last_used = self.passes[0];
            self.open_bytes += open.bytes();
            self.current = Some((trace, open));
        }
        let Some((_, open)) = &mut self.current else { return };
        if !packed.kind.is_marker()
            && !packed.is_root
            && self.kept_markers.get(&span.parent).is_some()
        {
            self.parked.settle(&packed, true);
            self.parked.settle_rank(&packed, true);
            return self.output.put(resource, span.clone(), release);
        }
        // Spans that may be late for a request are looked at together, after a while.
        let is_first_late = || open.is_after_decision && !open.expects_late_check;
        if packed.is_root || is_first_late() {
            open.expects_late_check |= !packed.is_root;
            if packed.parent == 0 {
                open.rests_until = self.passes[0];
            }
            let span = if packed.is_root { packed.id } else { 0 };
            self.ended.push_back(Ended { at: self.passes[0], trace, span, end: packed.end });
        }
        self.open_bytes -= open.bytes();
        open.push(resource, packed);
        self.open_bytes += open.bytes();
    }

    fn put_back_current(&mut self) {
        if let Some((trace, open)) = self.current.take() {
            self.open.insert(trace, open);
        }
    }

    /// Lends what is open of a trace, and keeps the count of bytes right.
    fn with_open(&mut self, trace: TraceId, change: impl FnOnce(&mut Self, &mut PendingTrace)) {
        let Some(mut open) = self.open.remove(&trace) else { return };
        self.open_bytes -= open.bytes();
        change(self, &mut open);
        if !open.is_spent() {
            self.open_bytes += open.bytes();
            self.open.insert(trace, open);
        }
    }

    /// Decides on the `count` requests that ended first. With `now`, those of a trace that rests
    /// wait for a later sweep.
    fn decide_first(
        &mut self,
        count: usize,
        now: Option<Instant>,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        let (mut order, mut by_trace) = (Vec::new(), FxHashMap::<_, FxHashSet<u64>>::default());
        let mut postponed = Vec::new();
        for ended in self.ended.drain(..count) {
            let rests = |now| self.open.get(&ended.trace).is_some_and(|it| now < it.rests_until);
            if now.is_some_and(rests) {
                postponed.push(ended);
                continue;
            }
            let due = by_trace.entry(ended.trace).or_default();
            order.extend(due.is_empty().then_some((ended.trace, ended.span, ended.end)));
            due.insert(ended.span);
        }
        postponed.into_iter().rev().for_each(|ended| self.ended.push_front(ended));
        // A member may end within its step, and takes its cause from it. Otherwise the baseline sees
        // requests in the order of their ends, as it does in an analysis.
        order.sort_by_cached_key(|(_, root, end)| (!self.parked.has_members(*root), *end));
        for (trace, ..) in order {
            self.with_open(trace, |sampler, open| {
                sampler.decide_in(open, &by_trace[&trace], unfinished, release);
                open.rests_until = sampler.passes[0] + REST_PER_SPAN * open.rest.spans.len() as u32;
            });
        }
    }

    /// `due` has the [`Ended::span`]s that have waited long enough.
    fn decide_in(
        &mut self,
        open: &mut PendingTrace,
        due: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        open.expects_late_check &= !due.contains(&0);
        for mut request in open.take_requests(due, unfinished) {
            let decision = self.decide(&request);
            if decision.reason.is_none() {
                self.decide_outliving(&mut request, release);
            }
            self.park_or_finish(request, decision, release);
        }
        self.settle_late(open, due, unfinished, release);
    }

    fn park_or_finish(
        &mut self,
        request: PendingRequest,
        decision: Decision,
        release: Release<'_>,
    ) {
        match self.parked.dependants_of(&request).filter(|_| decision.reason.is_none()) {
            Some(key) => self.parked.park(key, request, decision),
            None => self.finish(request, decision, release),
        }
    }

    fn finish_parked(&mut self, release: Release<'_>) {
        while let Some((request, mut decision, wanted)) = self.parked.next_ready() {
            wanted.inspect(|reason| self.evaluator.admit(&mut decision, *reason, &request));
            self.park_or_finish(request, decision, release);
        }
    }

    /// Folds what the open requests of some traces hold so far.
    fn fold_early_where(
        &mut self,
        chosen: impl Fn(&PendingTrace) -> bool,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        let traces: Vec<_> =
            self.open.iter().filter(|(_, open)| chosen(open)).map(|(trace, _)| *trace).collect();
        let now = self.passes[0];
        for trace in traces {
            self.with_open(trace, |sampler, open| {
                if open.has_roots() || unfinished.is_some() {
                    let due = open.tops().collect();
                    sampler.decide_in(open, &due, unfinished, release);
                }
                sampler.fold_early(open, release);
                open.since = now;
            });
        }
    }

    fn tidy(&mut self, now: Instant, unfinished: Option<&Unfinished<'_>>, release: Release<'_>) {
        let is_abandoned = |open: &PendingTrace| {
            now - open.last_used >= STAND_IN_PATIENCE && open.has_only_added()
        };
        let is_old = |open: &PendingTrace| now - open.since >= MAX_AGE;
        self.fold_early_where(|open| is_old(open) || is_abandoned(open), unfinished, release);
        self.drop_where(|open| now - open.last_used >= FORGET_AFTER);
    }

    /// Only for traces that have been folded early, and so hold nothing but sums.
    fn drop_where(&mut self, chosen: impl Fn(&PendingTrace) -> bool) {
        let dropped = self.open.extract_if(|_, open| open.has_only_sums() && chosen(open));
        self.open_bytes -= dropped.map(|(_, open)| open.bytes()).sum::<usize>();
    }

    /// Evicts what hurts least, until a quarter of the memory is free. The engine is in the middle
    /// of a pass, and cannot say which spans are unfinished.
    #[cold]
    fn make_room(&mut self, release: Release<'_>) {
        self.put_back_current();
        let (target, large) =
            (self.evaluator.policy.memory_bytes / 4 * 3, self.evaluator.policy.memory_bytes / 2);
        let mut has_lost_detail =
            self.open.values().any(|open| open.bytes() >= large && !open.has_roots());
        self.fold_early_where(|open| open.bytes() >= large && !open.has_roots(), None, release);
        while self.held_bytes() > target && !self.ended.is_empty() {
            self.decide_first(self.ended.len().div_ceil(4), None, None, release);
            self.finish_parked(release);
        }
        while self.held_bytes() > target && self.parked.give_up_oldest() {
            has_lost_detail = true;
            self.finish_parked(release);
        }
        let mut least = large;
        while self.held_bytes() > target && least > 0 {
            has_lost_detail = true;
            least /= 4;
            self.fold_early_where(
                |open| open.bytes() >= least && !open.has_only_sums(),
                None,
                release,
            );
        }
        if self.held_bytes() > target {
            self.drop_where(|_| true);
        }
        self.finish_parked(release);
        if has_lost_detail && !std::mem::replace(&mut self.has_told_of_memory, true) {
            warn(
                "open requests have filled KERNSPAN_KEEP_MIB, so some detail is folded before it is known whether they are slow",
            );
        }
    }
}

impl TailSampling for TailSampler {
    fn take(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>], release: Release<'_>) {
        for span in spans {
            self.hold(resource, span, release);
        }
        if self.held_bytes() > self.evaluator.policy.memory_bytes {
            self.make_room(release);
        }
    }

    fn advance(&mut self, traced: &dyn Traced, urgency: Urgency, release: Release<'_>) {
        self.advance_to(Instant::now(), traced, urgency, release);
    }

    fn capture(&mut self, window: Range<u64>) {
        self.evaluator.capture(window);
    }

    fn hurry_from(&mut self, time: Instant) {
        self.deadline = Some(time);
    }

    fn take_slow(&mut self) -> Vec<SlowCount> {
        std::mem::take(&mut self.output.slow)
    }

    fn departures(&self) -> Departures {
        self.output.departures
    }
}
