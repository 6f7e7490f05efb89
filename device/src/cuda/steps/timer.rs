//! What a traced thread does for a timed marker: it records an event before, and one after.

use std::sync::{Arc, Mutex};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::runtime::{Note, Topic};
use kernspan_probe::{Loss, Name, writer};

use super::events::{Context, Event, Events, Stream};
use crate::common::lock;
use crate::cuda::safepoint::Caller;

/// A context with so many steps that have not been read gets no more events.
const MAX_STEPS: usize = 8_192;

/// One timed marker. It is used again, with its events, once it has been read.
pub(super) struct Step {
    pub events: [Event; 2],
    /// The host's time just before each was recorded.
    pub recorded_ns: [u64; 2],
    pub thread: u32,
    pub stream_id: u32,
    stream: Stream,
    /// While its marker is open.
    open: Option<(Arc<Pool>, Arc<Caller>)>,
}

/// The steps of one context.
pub(super) struct Pool {
    pub context: Context,
    pub steps: Mutex<Steps>,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "an open step is known by its address")]
pub(super) struct Steps {
    pub spare: Vec<Box<Step>>,
    pub ended: Vec<Box<Step>>,
    made: usize,
}

pub(super) static POOLS: Mutex<Vec<Arc<Pool>>> = Mutex::new(Vec::new());

impl Pool {
    fn of(context: Context) -> Arc<Self> {
        let mut pools = lock(&POOLS);
        pools.iter().find(|pool| pool.context == context).cloned().unwrap_or_else(|| {
            let pool = Arc::new(Self { context, steps: Mutex::default() });
            pools.push(Arc::clone(&pool));
            pool
        })
    }

    fn take(&self, driver: &Events) -> Option<Box<Step>> {
        let mut steps = lock(&self.steps);
        if !steps.spare.is_empty() || steps.made >= MAX_STEPS {
            return steps.spare.pop();
        }
        steps.made += 1;
        drop(steps);
        let (events, stream) =
            (driver.within(self.context, || driver.create_pair())?, Stream::default());
        Some(Box::new(Step {
            events,
            recorded_ns: [0; 2],
            thread: 0,
            stream_id: 0,
            stream,
            open: None,
        }))
    }
}

pub(super) fn begin(driver: &Events, stream: Stream) -> Option<Box<Step>> {
    // Before any call, since CUPTI may be detaching.
    let caller = Caller::begin_timed_marker(stream.handle())?;
    let step = record_start(driver, stream, &caller);
    if step.is_none() {
        caller.end_timed_marker();
    }
    step
}

fn record_start(driver: &Events, stream: Stream, caller: &Arc<Caller>) -> Option<Box<Step>> {
    driver.runs_work(stream).then_some(())?;
    let (pool, stream_id) = (Pool::of(driver.context_of(stream)?), driver.stream_id(stream)?);
    let Some(mut step) = pool.take(driver) else {
        writer::count_loss(Loss::Vendor, 1);
        return None;
    };
    let none = Name::inline(b"");
    writer::runtime_note(&Note {
        topic: Topic::TimedMarker,
        number: 0,
        reason: none,
        detail: none,
    });
    (step.stream, step.stream_id, step.thread) = (stream, stream_id as u32, caller.thread);
    step.recorded_ns[0] = monotonic_ns();
    if !driver.record(step.events[0], stream) {
        lock(&pool.steps).spare.push(step);
        return None;
    }
    caller.note_step(step.recorded_ns[0]);
    step.open = Some((pool, Arc::clone(caller)));
    Some(step)
}

pub(super) fn end(driver: &Events, mut step: Box<Step>) {
    let Some((pool, caller)) = step.open.take() else { return };
    step.recorded_ns[1] = monotonic_ns();
    // A capture may have begun inside the marker.
    let has_end = driver.runs_work(step.stream) && driver.record(step.events[1], step.stream);
    caller.end_timed_marker();
    let mut steps = lock(&pool.steps);
    if has_end { &mut steps.ended } else { &mut steps.spare }.push(step);
}
