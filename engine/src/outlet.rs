//! Where finished spans go.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::destination::Destination;
use crate::{Cause, Counts, Departures, Release, Resource, Retention, Span, Urgency};

/// Few enough that a sink which did not ask for a pause has room for them.
const SPANS_BETWEEN_PAUSES: usize = 256;

/// A destination. No method but [`close`](Self::close) may wait.
pub trait Sink: Send {
    /// Hears the engine's address first, if it serves one, so that it can take requests of its own.
    fn listen_beside(&mut self, _engine: &str) {}

    /// Whether it gets only what a [`Retention`] lets go. Those that count or choose for themselves
    /// get every span.
    fn follows_retention(&self) -> bool {
        false
    }

    /// Takes spans of one process. If it is full, it counts them as lost.
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]);

    /// Sees the spans of unsampled traces, which are to be counted but not exported.
    fn observe_unsampled(&mut self, _: &Arc<Resource>, _: &[Box<Span>]) {}

    /// Hears the counts of all processes so far, after each pass and last before it is closed.
    fn observe_counts(&mut self, _: &Counts) {}

    /// Called often, so that no span waits long for more. `_flush` asks for all to be sent now.
    fn tick(&mut self, _flush: bool) {}

    /// Whether the engine should leave records in the pool until this sink has caught up.
    fn wants_pause(&self) -> bool {
        false
    }

    /// Whether all that was flushed has been delivered or counted as lost.
    fn is_idle(&self) -> bool {
        true
    }

    /// How many spans it has lost so far.
    fn lost(&self) -> u64 {
        0
    }

    /// How many spans it has left out by policy so far.
    fn folded(&self) -> u64 {
        0
    }

    /// Delivers what it can by `deadline`, and counts the rest as lost.
    fn close(&mut self, deadline: Instant);
}

/// Sinks that get the same spans.
struct Group {
    sinks: Vec<Destination>,
    /// The spans that they have been given.
    handed: u64,
    /// Those that came after the deadline.
    too_late: u64,
}

impl Group {
    fn new(sinks: Vec<Box<dyn Sink>>) -> Self {
        Self { sinks: sinks.into_iter().map(Destination::new).collect(), handed: 0, too_late: 0 }
    }

    fn tell_each(&mut self, call: impl Fn(&mut dyn Sink)) {
        self.sinks.iter_mut().for_each(|sink| sink.call(&call));
    }

    fn export(
        &mut self,
        resource: &Arc<Resource>,
        spans: &[Box<Span>],
        deadline: &OnceLock<Instant>,
    ) {
        let has_time = || deadline.get().is_none_or(|end| Instant::now() < *end);
        for batch in spans.chunks(SPANS_BETWEEN_PAUSES) {
            // Encoding what can no longer be sent would only prolong the shutdown.
            if !has_time() {
                self.too_late += batch.len() as u64;
                continue;
            }
            self.handed += batch.len() as u64;
            for sink in &mut self.sinks {
                while sink.call(|sink| sink.wants_pause()) && has_time() {
                    std::thread::sleep(Duration::from_micros(500));
                }
                sink.export(resource, batch);
            }
        }
    }

    /// The count of the sink that has most.
    fn most(&self, count: fn(&Destination) -> u64) -> u64 {
        self.sinks.iter().map(count).max().unwrap_or(0)
    }

    fn lost(&self) -> u64 {
        self.most(Destination::lost) + self.too_late
    }
}

/// All the sinks of an engine.
pub(crate) struct Outlet {
    retention: Option<Box<dyn Retention>>,
    /// The sinks behind the retention.
    retained: Group,
    direct: Group,
    pub has_devices: bool,
    /// Set when the engine is told to stop.
    pub deadline: Arc<OnceLock<Instant>>,
}

impl Outlet {
    pub fn new(sinks: Vec<Box<dyn Sink>>, retention: Option<Box<dyn Retention>>) -> Self {
        let (retained, direct): (Vec<_>, _) =
            sinks.into_iter().partition(|sink| retention.is_some() && sink.follows_retention());
        Self {
            retention: retention.filter(|_| !retained.is_empty()),
            retained: Group::new(retained),
            direct: Group::new(direct),
            has_devices: false,
            deadline: Arc::default(),
        }
    }

    pub fn has_retention(&self) -> bool {
        self.retention.is_some()
    }

    /// Has everything kept from now on, for `length`.
    pub fn capture(&mut self, length: Duration) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let window = now.as_nanos() as u64..(now + length).as_nanos() as u64;
        self.with_retention(|retention, _| retention.capture(window));
    }

    fn with_retention(&mut self, call: impl FnOnce(&mut dyn Retention, Release<'_>)) {
        if let Some(retention) = &mut self.retention {
            call(&mut **retention, &mut |resource, spans| {
                self.retained.export(resource, spans, &self.deadline)
            });
        }
    }

    fn sinks(&mut self) -> impl Iterator<Item = &mut Destination> {
        self.retained.sinks.iter_mut().chain(&mut self.direct.sinks)
    }

    pub fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.direct.export(resource, spans, &self.deadline);
        self.with_retention(|retention, release| retention.take(resource, spans, release));
    }

    pub fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if !spans.is_empty() {
            self.direct.tell_each(|sink| sink.observe_unsampled(resource, spans));
            self.with_retention(|retention, release| retention.take(resource, spans, release));
        }
    }

    /// To a sink behind the retention, the spans that it is not shown are no loss.
    fn retained_counts(&self, counts: &Counts) -> Counts {
        let mut losses = counts.losses_since(&Counts::default());
        (losses.exported, losses[Cause::Export]) = (self.retained.handed, self.retained.too_late);
        losses
    }

    pub fn observe_counts(&mut self, counts: &Counts) {
        let retained = self.retained_counts(counts);
        self.retained.tell_each(|sink| sink.observe_counts(&retained));
        self.direct.tell_each(|sink| sink.observe_counts(counts));
    }

    pub fn tick(&mut self, urgency: Urgency) {
        let has_devices = self.has_devices;
        self.with_retention(|retention, release| retention.advance(has_devices, urgency, release));
        self.sinks().for_each(|sink| sink.call(|sink| sink.tick(urgency >= Urgency::Flush)));
    }

    pub fn is_idle(&mut self) -> bool {
        !self.sinks().any(|sink| sink.call(|sink| !sink.is_idle()))
    }

    /// Takes out of `exported` what was handed to the sinks but did not come out: as much as the
    /// sink lost that lost most, and the same for folding.
    pub fn settle(&self, mut counts: Counts) -> Counts {
        let Departures { folded, rescued } =
            self.retention.as_ref().map(|it| it.departures()).unwrap_or_default();
        let (folded, rescued) = (folded.min(counts.exported), rescued.min(counts.folded));
        counts.exported = counts.exported - folded + rescued;
        counts.folded = counts.folded - rescued + folded;

        let groups = [&self.retained, &self.direct];
        let lost = groups.map(Group::lost).into_iter().max().unwrap_or(0).min(counts.exported);
        let folded =
            groups.map(|group| group.most(Destination::folded)).into_iter().max().unwrap_or(0);
        let folded = folded.min(counts.exported - lost);
        counts[Cause::Export] = lost;
        counts.folded += folded;
        counts.exported -= lost + folded;
        counts
    }

    /// Delivers what the sinks have been given, and tells them that the trace is not whole.
    pub fn salvage(&mut self, deadline: Instant) {
        let mut counts = Counts::default();
        counts.add_damage(1);
        self.retention = None;
        self.close(deadline, counts);
    }

    /// `counts` is as [`settle`](Self::settle) takes it. Each sink hears what those before it lost.
    pub fn close(&mut self, deadline: Instant, counts: Counts) {
        self.tick(Urgency::End);
        let retained = self.retained_counts(&counts);
        for sink in &mut self.retained.sinks {
            sink.call(|sink| sink.observe_counts(&retained));
            sink.close(deadline);
        }
        for index in 0..self.direct.sinks.len() {
            let counts = self.settle(counts);
            self.direct.sinks[index].call(|sink| sink.observe_counts(&counts));
            self.direct.sinks[index].close(deadline);
        }
    }
}
