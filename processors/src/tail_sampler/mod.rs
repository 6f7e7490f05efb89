//! `--keep slow`: holds each request's spans until its device records are in, and then lets all of
//! them go, or only its root and phases with sums of the rest.

mod cause;
mod fold;
mod held;
mod judge;
mod neighbours;
mod open;
mod outliving;
mod output;
mod steps;
mod unfinished;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::keys::{KEPT, SIZE};
use kernspan_model::{BoundedMap, Resource, Span, Value, keys};
use kernspan_model::{Departures, Release, TailSampling, Traced, Urgency};
use kernspan_probe::warn;
use rustc_hash::{FxHashMap, FxHashSet};

use cause::Causes;
use held::{Kind, Looks};
use judge::{Judge, Reason, Verdict};
use open::{Open, Request};
use outliving::Decided;
use output::Output;
use steps::Steps;
use unfinished::Unfinished;

/// How long an ended request waits for spans of other threads and processes.
const LINGER: Duration = Duration::from_millis(200);
/// The same, where device records come too.
const DEVICE_LINGER: Duration = Duration::from_millis(1500);
/// A request that stays open for longer has its detail so far folded.
const MAX_AGE: Duration = Duration::from_secs(300);
/// After this, stand-ins with no request around them are taken to belong to another engine's.
const STAND_IN_PATIENCE: Duration = Duration::from_secs(15);
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// A sweep goes through all that a trace holds, so it leaves the trace alone afterwards for this
/// long for each span that is left. That bounds the share of the time that a large trace takes.
const REST_PER_SPAN: Duration = Duration::from_micros(10);
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// The size of a generation of decisions. It just fills a hash table.
const REMEMBERED: usize = 57_000;

use kernspan_model::TraceId;

/// The settings of `--keep slow`.
#[derive(Clone, Debug)]
pub struct SamplingPolicy {
    /// A request that takes longer is slow. `None` stands for the moving p99 of its name.
    pub slow_over: Option<Duration>,
    /// The root's field, per unit of which its time is judged.
    pub size_field: Option<String>,
    /// The share of ordinary requests that are kept whole.
    pub baseline: f64,
    /// How many spans of detail may be kept each second.
    pub detail_rate: Option<usize>,
    /// What the spans that wait for a decision may take.
    pub memory_bytes: usize,
}

/// A request that has ended, and waits for what may still come.
struct Ended {
    at: Instant,
    trace: TraceId,
    /// Its root, or the outermost span of work that has outlived one. Zero stands for any late spans.
    span: u64,
}

/// The policy.
pub struct TailSampler {
    judge: Judge,
    looks: Looks,
    /// The trace of the last span, which is not in `open` meanwhile.
    current: Option<(TraceId, Open)>,
    open: FxHashMap<TraceId, Open>,
    /// What `current` and `open` hold.
    open_bytes: usize,
    ended: VecDeque<Ended>,
    steps: Steps,
    decided: BoundedMap<TraceId, Decided>,
    /// The markers of kept requests that are only a part of their trace.
    kept_markers: BoundedMap<u64, ()>,
    causes: Causes,
    output: Output,
    memory_bytes: usize,
    /// When the last pass of the engine ended, and the one before.
    passes: [Instant; 2],
    next_sweep: Instant,
    next_tidying: Instant,
    has_told_of_memory: bool,
}

impl TailSampler {
    /// It holds nothing yet.
    pub fn new(settings: SamplingPolicy) -> Self {
        let now = Instant::now();
        Self {
            memory_bytes: settings.memory_bytes,
            judge: Judge::new(settings, now),
            looks: Looks::default(),
            current: None,
            open: FxHashMap::default(),
            open_bytes: 0,
            ended: VecDeque::new(),
            steps: Steps::default(),
            decided: BoundedMap::new(REMEMBERED),
            kept_markers: BoundedMap::new(REMEMBERED),
            causes: Causes::new(now),
            output: Output::default(),
            passes: [now; 2],
            next_sweep: now,
            next_tidying: now,
            has_told_of_memory: false,
        }
    }

    /// About how much memory the spans take that wait for a decision.
    pub fn held_bytes(&self) -> usize {
        self.open_bytes + self.steps.bytes() + self.ended.len() * size_of::<Ended>()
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
        self.judge.pass_time(now);
        self.causes.pass_time(now);
        let linger = if traced.has_devices() { DEVICE_LINGER } else { LINGER };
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
            self.thin_where(|_| true, unfinished, release);
            self.ended.clear();
            self.open.clear();
            self.open_bytes = 0;
            self.steps.give_up_all();
        } else if now >= self.next_tidying {
            self.next_tidying = now + TIDY_INTERVAL;
            self.tidy(now, unfinished, release);
        }
        self.finish_steps(release);
        self.output.flush(release);
    }

    #[inline]
    fn hold(&mut self, resource: &Arc<Resource>, span: &Span, release: Release<'_>) {
        let trace = span.context.trace;
        let Some(held) = self.looks.pack(span) else {
            return self.output.pass(resource, span, release);
        };
        match held.kind {
            Kind::Work => self.causes.neighbours.see_work(resource, span),
            Kind::StandIn => self.steps.expect(&held),
            _ if held.is_root => self.causes.neighbours.see_root(span),
            _ => {}
        }
        if self.current.as_ref().is_none_or(|(current, _)| *current != trace) {
            self.put_back_current();
            let open = self.open.remove(&trace);
            self.open_bytes -= open.as_ref().map_or(0, Open::bytes);
            let mut open = open
                .unwrap_or_else(|| Open::new(self.passes[0], self.decided.get(&trace).is_some()));
            open.last_used = self.passes[0];
            self.open_bytes += open.bytes();
            self.current = Some((trace, open));
        }
        let Some((_, open)) = &mut self.current else { return };
        if !held.is_marker() && !held.is_root && self.kept_markers.get(&span.parent).is_some() {
            self.steps.settle(&held, true);
            return self.output.pass(resource, span, release);
        }
        // Spans that may be late for a request are looked at together, after a while.
        let is_first_late = || open.is_after_decision && !open.expects_look;
        if held.is_root || is_first_late() {
            open.expects_look |= !held.is_root;
            if held.parent == 0 {
                open.rests_until = self.passes[0];
            }
            let span = if held.is_root { held.id } else { 0 };
            self.ended.push_back(Ended { at: self.passes[0], trace, span });
        }
        self.open_bytes -= open.bytes();
        open.push(resource, held);
        self.open_bytes += open.bytes();
    }

    fn put_back_current(&mut self) {
        if let Some((trace, open)) = self.current.take() {
            self.open.insert(trace, open);
        }
    }

    /// Lends what is open of a trace, and keeps the count of bytes right.
    fn with_open(&mut self, trace: TraceId, change: impl FnOnce(&mut Self, &mut Open)) {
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
            order.extend(due.is_empty().then_some((ended.trace, ended.span)));
            due.insert(ended.span);
        }
        postponed.into_iter().rev().for_each(|ended| self.ended.push_front(ended));
        // A member may end within its step, and takes its cause from it.
        order.sort_by_cached_key(|(_, root)| !self.steps.has_members(*root));
        for (trace, _) in order {
            self.with_open(trace, |sampler, open| {
                sampler.decide_in((trace, open), &by_trace[&trace], unfinished, release);
                open.rests_until = sampler.passes[0] + REST_PER_SPAN * open.held.len() as u32;
            });
        }
    }

    /// `due` has the [`Ended::span`]s that have waited long enough.
    fn decide_in(
        &mut self,
        (trace, open): (TraceId, &mut Open),
        due: &FxHashSet<u64>,
        unfinished: Option<&Unfinished<'_>>,
        release: Release<'_>,
    ) {
        open.expects_look &= !due.contains(&0);
        for mut request in open.take_requests(trace, due, unfinished) {
            let verdict = self.judge(&request);
            if verdict.reason.is_none() {
                self.judge_outliving(&mut request, release);
            }
            match verdict.reason {
                None if self.steps.has_members(request.root().id) => {
                    self.steps.park(request, verdict)
                }
                _ => self.finish(request, verdict, release),
            }
        }
        self.settle_late((trace, open), due, unfinished, release);
    }

    fn judge(&mut self, request: &Request) -> Verdict {
        let verdict = self.judge.decide(request, &self.looks);
        if !verdict.is_unusual {
            self.causes.sample(request, verdict.size, &self.looks);
        }
        verdict
    }

    fn finish(&mut self, request: Request, verdict: Verdict, release: Release<'_>) {
        self.remember(&request, verdict.reason.is_some());
        self.let_go(request, verdict, release);
    }

    fn let_go(&mut self, mut request: Request, verdict: Verdict, release: Release<'_>) {
        let is_kept = verdict.reason.is_some();
        let mut root = self.looks.unpack(request.trace, request.root());
        let mut note = |key: &'static str, value| {
            kernspan_model::set_attribute(&mut root.attributes, (key.into(), value))
        };
        verdict.size.map(|size| note(SIZE, Value::from(size)));
        verdict.reason.map(|reason| note(KEPT, Value::Text(reason.name().into())));
        verdict.denied.map(|reason| note(keys::NOT_KEPT, Value::Text(reason.name().into())));
        if verdict.reason.or(verdict.denied) == Some(Reason::Slow) {
            self.causes.explain(&mut root, &request, verdict.size, &self.looks);
        }
        if is_kept && root.parent != 0 {
            self.remember_markers(&request);
        }
        self.steps.forget(&request);
        request.held.iter().for_each(|held| self.steps.settle(held, is_kept));
        request.replace_root(root);
        fold::finish(request, is_kept, &self.looks, &mut self.output, release);
    }

    fn remember_markers(&mut self, kept: &Request) {
        for held in kept.held.iter().filter(|held| held.is_marker()) {
            self.kept_markers.insert(held.id, ());
        }
    }

    fn finish_steps(&mut self, release: Release<'_>) {
        while let Some((step, mut verdict, is_wanted)) = self.steps.next_ready() {
            if is_wanted {
                self.judge.admit(&mut verdict, Reason::Batch, &step);
            }
            self.finish(step, verdict, release);
        }
    }

    /// Folds what the open requests of some traces hold so far.
    fn thin_where(
        &mut self,
        chosen: impl Fn(&Open) -> bool,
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
                    sampler.decide_in((trace, open), &due, unfinished, release);
                }
                open.held.iter().for_each(|held| sampler.steps.settle(held, false));
                fold::thin(trace, open, &sampler.looks, &mut sampler.output, release);
                open.since = now;
            });
        }
    }

    fn tidy(&mut self, now: Instant, unfinished: Option<&Unfinished<'_>>, release: Release<'_>) {
        let is_forsaken =
            |open: &Open| now - open.last_used >= STAND_IN_PATIENCE && open.has_only_stand_ins();
        let is_old = |open: &Open| now - open.since >= MAX_AGE;
        self.thin_where(|open| is_old(open) || is_forsaken(open), unfinished, release);
        self.drop_where(|open| now - open.last_used >= FORGET_AFTER);
    }

    /// Only for traces that have been thinned, and so hold nothing but sums.
    fn drop_where(&mut self, chosen: impl Fn(&Open) -> bool) {
        let dropped = self.open.extract_if(|_, open| open.has_only_sums() && chosen(open));
        self.open_bytes -= dropped.map(|(_, open)| open.bytes()).sum::<usize>();
    }

    /// Gives up what hurts least, until a quarter of the memory is free. The engine is in the middle
    /// of a pass, and cannot say which spans are unfinished.
    #[cold]
    fn make_room(&mut self, release: Release<'_>) {
        self.put_back_current();
        let (target, hog) = (self.memory_bytes / 4 * 3, self.memory_bytes / 2);
        let mut has_lost_detail =
            self.open.values().any(|open| open.bytes() >= hog && !open.has_roots());
        self.thin_where(|open| open.bytes() >= hog && !open.has_roots(), None, release);
        while self.held_bytes() > target && !self.ended.is_empty() {
            self.decide_first(self.ended.len().div_ceil(4), None, None, release);
            self.finish_steps(release);
        }
        while self.held_bytes() > target && self.steps.give_up_oldest() {
            has_lost_detail = true;
            self.finish_steps(release);
        }
        let mut least = hog;
        while self.held_bytes() > target && least > 0 {
            has_lost_detail = true;
            least /= 4;
            self.thin_where(|open| open.bytes() >= least && !open.has_only_sums(), None, release);
        }
        if self.held_bytes() > target {
            self.drop_where(|_| true);
        }
        self.finish_steps(release);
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
        if self.held_bytes() > self.memory_bytes {
            self.make_room(release);
        }
    }

    fn advance(&mut self, traced: &dyn Traced, urgency: Urgency, release: Release<'_>) {
        self.advance_to(Instant::now(), traced, urgency, release);
    }

    fn capture(&mut self, window: Range<u64>) {
        self.judge.capture(window);
    }

    fn hurry_from(&mut self, time: Instant) {
        self.causes.deadline = Some(time);
    }

    fn departures(&self) -> Departures {
        self.output.departures
    }
}
