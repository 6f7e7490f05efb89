//! Reads the events of steps that the device has finished. It never waits for one.

use std::sync::Arc;

use kernspan_probe::{DeviceApi, DeviceOp, DeviceWork, Launch, Loss, Name, writer};

use super::clock::DeviceClock;
use super::events::Events;
use super::timer::{POOLS, Pool, Step};
use crate::common::lock;
use crate::cuda::{coverage, driver, safepoint};

#[expect(clippy::vec_box, reason = "the boxes go back to the pool")]
struct Context {
    pool: Arc<Pool>,
    clock: Option<DeviceClock>,
    unread: Vec<Box<Step>>,
}

#[derive(Default)]
pub(super) struct Reader(Vec<Context>);

impl Reader {
    /// Returns whether there were any steps.
    pub fn read(&mut self, events: &Events) -> bool {
        let known = self.0.len();
        for pool in lock(&POOLS).iter() {
            if !self.0.iter().any(|known| Arc::ptr_eq(&known.pool, pool)) {
                self.0.push(Context { pool: Arc::clone(pool), clock: None, unread: Vec::new() });
            }
        }
        // A new context may have replaced one that is gone.
        let (checks_all, mut has_steps) = (self.0.len() > known, false);
        self.0.retain_mut(|context| {
            context.unread.append(&mut lock(&context.pool.steps).ended);
            let is_idle = context.unread.is_empty();
            if is_idle && !checks_all {
                return true;
            }
            has_steps |= !is_idle;
            let (_own_calls, handle) = (safepoint::own_calls(), context.pool.context);
            let is_alive = events.is_alive(handle);
            if is_alive && !is_idle {
                driver::describe_devices();
                events.within(handle, || context.read(events));
            } else if !is_alive {
                writer::count_loss(Loss::Vendor, context.unread.len());
                lock(&POOLS).retain(|pool| pool.context != handle);
            }
            is_alive
        });
        has_steps
    }

    /// Counts the steps that the device has not finished as lost.
    pub fn give_up(&mut self) {
        writer::count_loss(Loss::Vendor, self.0.drain(..).map(|it| it.unread.len()).sum());
    }
}

impl Context {
    fn read(&mut self, events: &Events) -> Option<()> {
        self.clock = self.clock.take().or_else(|| DeviceClock::new(events));
        let (clock, device) = (self.clock.as_mut()?, events.device()?);
        clock.update(events).then_some(())?;
        let work = DeviceWork {
            api: DeviceApi::Cuda,
            op: DeviceOp::Step,
            device,
            device_names: driver::device_names(device),
            context: self.pool.context.id as u32,
            ..DeviceWork::default()
        };
        let finished = self.unread.extract_if(.., |step| !events.is_pending(step.events[1]));
        let mut finished = Vec::from_iter(finished);
        for step in &finished {
            match timed(step, work, events, clock) {
                Some(work) => writer::device_work(&work, Name::inline(b"")),
                None => writer::count_loss(Loss::Vendor, 1),
            }
        }
        lock(&self.pool.steps).spare.append(&mut finished);
        Some(())
    }
}

fn timed(
    step: &Step,
    work: DeviceWork,
    events: &Events,
    clock: &mut DeviceClock,
) -> Option<DeviceWork> {
    let ([first, last], [begun_ns, ended_ns]) = (step.events, step.recorded_ns);
    let length_ns = events.elapsed_ns(first, last)?.max(0).unsigned_abs();
    // Neither event can have been reached before it was recorded.
    let earliest_ns = begun_ns.max(ended_ns.saturating_sub(length_ns));
    let start_ns = clock.time_of(events, first, earliest_ns)?;
    Some(DeviceWork {
        stream: step.stream_id,
        launch: Some(Launch { thread: step.thread, ns: begun_ns }),
        start_ns,
        end_ns: start_ns + length_ns,
        launch_duration_ns: ended_ns - begun_ns,
        is_in_window: coverage::covers(begun_ns, ended_ns),
        ..work
    })
}
