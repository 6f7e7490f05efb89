//! All the sinks of an engine. It routes finished spans to them, and counts what each has lost.
//!
//! ```text
//! finished spans ─┬──────────────────────────> sinks with SinkInput::All or AllAndSlow
//!                 └─> tail sampler, if any ──> sinks with SinkInput::Sampled
//! ```
//!
//! The engine's thread shares the set with the thread that stops it, which shuts the sinks down even
//! if the engine is stuck.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use kernspan_model::{
    Cause, Counts, Departures, Destination, Release, Resource, Siblings, SinkInput, Span,
    TailSampling, Traced, Urgency,
};
use kernspan_probe::{clock, warn};

use crate::generations::Generations;
use crate::guarded_sink::GuardedSink;
use crate::ranks::Ranks;
use crate::shutdown::{GRACE, Job, Shutdown};
use crate::step_stalls::StepStalls;
use crate::summary::Summary;

/// Few enough spans that a sink with no backpressure has room for them.
pub(crate) const SPANS_PER_EXPORT: usize = 256;

/// How many spans have passed each stage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flow {
    /// The counts of all processes after the last pass, or `None` once the engine has failed. Until
    /// it is done, they say that its processes are unread.
    pub counts: Option<Counts>,
    /// Out of all processes.
    pub sampled: u64,
    pub unsampled: u64,
    /// As in [`Summary`].
    pub has_python: bool,
    /// Out of the tail sampler.
    released: u64,
    departures: Departures,
    /// Whether it is too late for the tail sampler to release what it buffers.
    has_ended: bool,
}

pub(crate) struct SinkSet {
    all: Vec<Arc<GuardedSink>>,
    pub has_sampler: bool,
    /// Only the engine's thread locks it. It is taken out when it has released everything.
    sampler: Mutex<Option<Box<dyn TailSampling>>>,
    /// Set when the engine is told to stop.
    pub shutdown: OnceLock<Shutdown>,
    flow: Mutex<Flow>,
    generations: Mutex<Generations>,
    step_stalls: Mutex<StepStalls>,
    ranks: Mutex<Ranks>,
}

impl SinkSet {
    pub fn new(destinations: Vec<Destination>, sampler: Option<Box<dyn TailSampling>>) -> Self {
        let all = Vec::from_iter(destinations.into_iter().map(GuardedSink::new).map(Arc::new));
        let sampler = sampler.filter(|_| all.iter().any(|sink| sink.input != SinkInput::All));
        let (has_sampler, sampler) = (sampler.is_some(), Mutex::new(sampler));
        let (shutdown, flow, generations, step_stalls, ranks) = Default::default();
        Self { all, has_sampler, sampler, shutdown, flow, generations, step_stalls, ranks }
    }

    /// The stage before all sinks. Only the engine's thread locks it.
    pub fn generations(&self) -> MutexGuard<'_, Generations> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same.
    pub fn step_stalls(&self) -> MutexGuard<'_, StepStalls> {
        self.step_stalls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same.
    pub fn ranks(&self) -> MutexGuard<'_, Ranks> {
        self.ranks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Exports the collectives and generations that have waited long enough, or with `flush` all of them.
    /// Gives the counts of the stalls that it adds under generations, which no process has counted.
    pub fn release_held(&self, has_devices: bool, flush: bool) -> Counts {
        let released = self.ranks().release(flush);
        released.iter().for_each(|(_, work)| self.generations().see_work(work));
        let (generations, stalls) =
            self.generations().release(&self.step_stalls(), has_devices, flush);
        let mut added = Counts::default();
        added.exported = stalls.iter().filter(|(_, it)| it.context.sampled).count() as u64;
        added.folded = stalls.len() as u64 - added.exported;
        for (resource, span) in released.into_iter().chain(stalls).chain(generations) {
            let export = if span.context.sampled { Self::export } else { Self::observe_unsampled };
            export(self, &resource, &[span]);
        }
        added
    }

    pub fn flow(&self) -> MutexGuard<'_, Flow> {
        self.flow.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a shutdown has reached this step.
    #[inline]
    pub fn is_past(&self, step: fn(&Shutdown) -> Instant) -> bool {
        self.shutdown.get().is_some_and(|shutdown| Instant::now() >= step(shutdown))
    }

    fn is_tail_sampled(&self, sink: &GuardedSink) -> bool {
        self.has_sampler && sink.input == SinkInput::Sampled
    }

    /// Takes spans of one process, from sampled traces.
    pub fn export(&self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.flow().sampled += spans.len() as u64;
        self.fan_out(false, resource, spans);
        self.sample(resource, spans);
    }

    /// The same for at most [`SPANS_PER_EXPORT`] siblings.
    pub fn export_siblings(&self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        self.flow().sampled += siblings.each.len() as u64;
        self.with_each_sink(false, |sink| sink.export_siblings(resource, siblings));
        if self.has_sampler {
            self.sample(resource, siblings.spans());
        }
    }

    /// The same for unsampled traces, which only statistics and the tail sampler have use for.
    pub fn observe_unsampled(&self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if spans.is_empty() {
            return;
        }
        self.flow().unsampled += spans.len() as u64;
        for sink in &self.all {
            if sink.input != SinkInput::Sampled && !self.is_past(|it| it.cutoff) {
                sink.call(|sink| sink.export(resource, spans));
            }
        }
        self.sample(resource, spans);
    }

    /// Gives spans to the sinks behind the tail sampler, or to the others.
    fn fan_out(&self, is_tail_sampled: bool, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        for batch in spans.chunks(SPANS_PER_EXPORT) {
            self.with_each_sink(is_tail_sampled, |sink| sink.export(resource, batch));
        }
    }

    /// Calls `export` with each of those sinks, once it has room.
    fn with_each_sink(&self, is_tail_sampled: bool, mut export: impl FnMut(&GuardedSink)) {
        for sink in self.all.iter().filter(|it| self.is_tail_sampled(it) == is_tail_sampled) {
            // Encoding what can no longer be sent would only prolong the shutdown.
            if self.is_past(if is_tail_sampled { |it| it.closing } else { |it| it.cutoff }) {
                return;
            }
            while sink.call(|it| it.status().has_backpressure) && !self.is_past(|it| it.hurry) {
                std::thread::sleep(Duration::from_micros(500));
            }
            export(sink);
        }
    }

    fn with_sampler(&self, call: impl FnOnce(&mut dyn TailSampling, Release<'_>)) {
        if let Ok(mut sampler) = self.sampler.lock()
            && let Some(sampler) = sampler.as_deref_mut()
            && !self.is_past(|it| it.closing)
        {
            self.shutdown.get().inspect(|shutdown| sampler.hurry_from(shutdown.hurry));
            call(sampler, &mut |resource, spans| {
                self.flow().released += spans.len() as u64;
                self.fan_out(true, resource, spans);
            });
            for slow in sampler.take_slow() {
                let sinks = self.all.iter().filter(|sink| sink.input == SinkInput::AllAndSlow);
                sinks.for_each(|sink| sink.call(|sink| sink.count_slow(&slow)));
            }
            let departures = sampler.departures();
            self.flow().departures = departures;
        }
    }

    fn sample(&self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if self.is_past(|it| it.hurry) {
            // Reading the rest could take all the time that is left.
            self.advance_sampler(&(), Urgency::End);
        } else {
            self.with_sampler(|sampler, release| sampler.take(resource, spans, release));
        }
    }

    /// Has the tail sampler decide on the requests that are due.
    pub fn advance_sampler(&self, traced: &dyn Traced, urgency: Urgency) {
        self.with_sampler(|sampler, release| sampler.advance(traced, urgency, release));
        if urgency == Urgency::End {
            drop(self.sampler.lock().map(|mut sampler| sampler.take()));
        }
    }

    /// Has the tail sampler keep everything from now on, for `length`.
    pub fn capture(&self, length: Duration) {
        let now = clock::wall_ns();
        self.with_sampler(|sampler, _| {
            sampler.capture(now..now.saturating_add(length.as_nanos() as u64))
        });
    }

    /// `counts` is as [`settle`](Self::settle) takes it.
    pub fn tick(&self, counts: Counts, flush: bool) {
        let settled = self.settle(counts);
        for sink in &self.all {
            let counts = self.counts_for(sink, &settled);
            sink.call(|sink| sink.tick(&counts, flush));
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.all.iter().any(|sink| sink.call(|sink| sink.status().is_busy))
    }

    /// How many spans `sink` should have got by now.
    fn due(&self, sink: &GuardedSink) -> u64 {
        let Flow { sampled, released, departures, has_ended, .. } = *self.flow();
        match self.is_tail_sampled(sink) {
            false => sampled,
            true if !has_ended => released,
            true => released.max((sampled + departures.rescued).saturating_sub(departures.folded)),
        }
    }

    /// In `counts`, all spans that left the processes count as exported. This subtracts what the
    /// sinks did not deliver: the most that any one lost, and the most that any one folded.
    pub fn settle(&self, counts: Counts) -> Counts {
        self.settle_for(&self.all, counts)
    }

    fn settle_for(&self, sinks: &[Arc<GuardedSink>], mut counts: Counts) -> Counts {
        if sinks.iter().any(|sink| self.is_tail_sampled(sink)) {
            let Departures { folded, rescued } = self.flow().departures;
            let (folded, rescued) = (folded.min(counts.exported), rescued.min(counts.folded));
            counts.exported = counts.exported - folded + rescued;
            counts.folded = counts.folded - rescued + folded;
        }
        let each = sinks.iter().map(|sink| sink.status(self.due(sink)));
        let [lost, folded] = each.fold([0; 2], |[a, b], it| [it.lost.max(a), it.folded.max(b)]);
        let lost = lost.min(counts.exported);
        let folded = folded.min(counts.exported - lost);
        counts[Cause::Export] = lost;
        counts.folded += folded;
        counts.exported -= lost + folded;
        counts
    }

    /// `counts` is as [`settle`](Self::settle) takes it.
    pub fn summary(&self, counts: Counts) -> Summary {
        let named = self.all.iter().filter_map(|sink| {
            Some((sink.name.clone()?, self.settle_for(std::slice::from_ref(sink), counts)))
        });
        let has_python = self.flow().has_python;
        let (destinations, counts) = (named.collect(), self.settle(counts));
        Summary { counts, destinations, has_python }
    }

    /// The counts that `sink` is told. Spans that sampling keeps from it are no loss of its own.
    fn counts_for(&self, sink: &GuardedSink, settled: &Counts) -> Counts {
        if sink.input != SinkInput::Sampled {
            return *settled;
        }
        let mut counts = settled.losses_since(&Counts::default());
        (counts.exported, counts[Cause::Export]) = (self.due(sink), 0);
        counts
    }

    /// Shuts the named sinks down in parallel, so that none takes another's time. The others follow,
    /// and so learn what those lost. `counts` is as [`settle`](Self::settle) takes it.
    pub fn shut_down(&self, counts: Counts, deadline: Instant) {
        self.flow().has_ended = true;
        let mut limit = deadline.max(Instant::now()) + GRACE;
        for has_name in [true, false] {
            let settled = self.settle(counts);
            let start = |sink: &Arc<GuardedSink>| {
                let (counts, its) = (self.counts_for(sink, &settled), Arc::clone(sink));
                let job = Job::start("kernspan-close", move || its.shutdown(&counts, deadline));
                let job = job.inspect_err(|_| sink.shutdown(&counts, deadline)).ok()?;
                Some((job, sink.name.clone()))
            };
            let sinks = self.all.iter().filter(|sink| sink.name.is_some() == has_name);
            for (job, name) in Vec::from_iter(sinks.filter_map(start)) {
                if !job.finish_by(limit) {
                    let name = name.as_deref().unwrap_or("a destination");
                    warn(format_args!("{name} is stuck, so all its spans count as lost"));
                }
            }
            limit = limit.max(Instant::now() + GRACE / 4);
        }
    }
}
