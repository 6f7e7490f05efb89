//! Retains the event of each command, and records its times once it is complete.
//!
//! A thread polls the events. Completion callbacks would make some drivers flush at every command.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use kernspan_opencl_sys::{self as cl, Handle, slot};
use kernspan_probe::{
    DeviceApi, DeviceCall, DeviceWork, Launch, Loss, contain_panic, os, warn, writer,
};

use super::clock::Offset;
use super::next;
use super::registry::Queue;
use super::work::Work;
use crate::common::{exit_deadline, lock};
use crate::fork::Process;

const INTERVAL: Duration = Duration::from_millis(50);
/// A blocking call may return just before its event is marked complete.
const GRACE: Duration = Duration::from_millis(20);
const MAX_RETAINED: usize = 1 << 18;
/// A launch is dated this far into its call, well clear of the start of the marker around it.
const INTO_CALL_NS: u64 = 1_000;

struct Command {
    event: Event,
    queue: Arc<Queue>,
    call: DeviceCall,
    work: Work,
}

/// Our own reference to an event.
struct Event(Handle);

// SAFETY: OpenCL's events may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    fn new(handle: Handle) -> Self {
        RETAINED.fetch_add(1, Ordering::Relaxed);
        Self(handle)
    }

    /// Also if it has failed.
    fn is_finished(&self) -> bool {
        let key = cl::EVENT_COMMAND_EXECUTION_STATUS;
        // SAFETY: we hold the event, and the key has this type.
        unsafe { next::info::<i32>(slot::clGetEventInfo, self.0, key) }
            .is_none_or(|status| status <= cl::COMPLETE)
    }

    /// When it was queued, began and ended, by the device's clock.
    fn times(&self) -> Option<[u64; 3]> {
        // SAFETY: we hold the event, and the keys have this type.
        let time = |key| unsafe { next::info(slot::clGetEventProfilingInfo, self.0, key) };
        Some([
            time(cl::PROFILING_COMMAND_QUEUED)?,
            time(cl::PROFILING_COMMAND_START)?,
            time(cl::PROFILING_COMMAND_END)?,
        ])
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        RETAINED.fetch_sub(1, Ordering::Relaxed);
        // SAFETY: the slot has this type, and the reference is ours.
        unsafe { next::function::<cl::ChangeCount>(slot::clReleaseEvent)(self.0) };
    }
}

/// Its lock is held whenever we call the driver with the events.
struct Collector {
    unfinished: Vec<Command>,
    offsets: BTreeMap<u32, Offset>,
}

static COLLECTOR: Mutex<Collector> =
    Mutex::new(Collector { unfinished: Vec::new(), offsets: BTreeMap::new() });
/// Apart from the rest, so that a launch never waits for a collection.
static NEW: Mutex<Vec<Command>> = Mutex::new(Vec::new());
static RETAINED: AtomicUsize = AtomicUsize::new(0);
/// The process that has the thread.
static STARTED: OnceLock<Process> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

/// Whether commands may be added.
pub(super) fn is_open() -> bool {
    !EXITING.load(Ordering::Relaxed) && STARTED.get().is_none_or(|process| process.is_this())
}

/// # Safety
///
/// `event` must be a reference that is ours to release.
pub(super) unsafe fn add(event: Handle, queue: Arc<Queue>, call: DeviceCall, work: Work) {
    STARTED.get_or_init(start);
    let event = Event::new(event);
    if RETAINED.load(Ordering::Relaxed) > MAX_RETAINED {
        return writer::count_loss(Loss::Vendor, 1);
    }
    lock(&NEW).push(Command { event, queue, call, work });
}

/// Takes the last records, and never calls the driver again.
pub(super) extern "C" fn stop() {
    contain_panic(|| {
        let deadline = exit_deadline();
        drain(deadline);
        // Waits for a collection in progress, after which there is none.
        let _paused = pause(deadline);
        EXITING.store(true, Ordering::Relaxed);
    });
}

fn start() -> Process {
    // Registered after the destructors of the loader and the driver, so it runs before them.
    os::at_exit(stop);
    let thread = os::spawn("kernspan-opencl", || {
        while is_open() {
            sleep(INTERVAL);
            collect_if_idle();
        }
    });
    if let Err(error) = thread {
        warn(format_args!(
            "OpenCL work is collected only at the end: cannot start a thread: {error}"
        ));
    }
    Process::this()
}

/// Takes the collector, if there is one, and gives up at `deadline`: the driver may hang, or call
/// the program back from inside a collection.
fn pause(deadline: Instant) -> Option<MutexGuard<'static, Collector>> {
    while STARTED.get().is_some() && is_open() {
        match COLLECTOR.try_lock() {
            Ok(collector) => return is_open().then_some(collector),
            Err(TryLockError::Poisoned(_)) => COLLECTOR.clear_poison(),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => break,
            Err(TryLockError::WouldBlock) => sleep(Duration::from_micros(100)),
        }
    }
    None
}

pub(super) fn collect_if_idle() {
    if let Some(mut collector) = pause(Instant::now()) {
        collector.collect();
    }
}

/// Runs `work` while our reference to `event`, of which it is told, cannot be released.
pub(super) fn while_paused<R>(event: Handle, work: impl FnOnce(bool) -> R) -> R {
    let collector = pause(exit_deadline());
    let has = |commands: &[Command]| commands.iter().any(|command| command.event.0 == event);
    let is_retained =
        collector.as_ref().is_some_and(|collector| has(&collector.unfinished) || has(&lock(&NEW)));
    work(is_retained)
}

/// Records what is complete, and counts the rest as lost.
pub(super) fn drain(deadline: Instant) {
    let Some(mut collector) = pause(deadline) else { return };
    collector.collect();
    if !collector.unfinished.is_empty() {
        sleep(GRACE.min(deadline.saturating_duration_since(Instant::now())));
        collector.collect();
    }
    writer::count_loss(Loss::Vendor, std::mem::take(&mut collector.unfinished).len());
}

/// Waits for all commands so far, which also flushes their queues.
pub(super) fn synchronize() {
    type Wait = unsafe extern "C" fn(u32, *const Handle) -> cl::Status;
    let Some(mut collector) = pause(exit_deadline()) else { return };
    collector.unfinished.append(&mut lock(&NEW));
    // One at a time, since they may be of several contexts.
    for Command { event, .. } in collector.unfinished.iter().rev() {
        // SAFETY: the slot has this type, and we hold the event.
        unsafe { next::function::<Wait>(slot::clWaitForEvents)(1, &event.0) };
    }
    collector.collect();
}

impl Collector {
    fn collect(&mut self) {
        self.unfinished.append(&mut lock(&NEW));
        let mut busy_streams = BTreeSet::new();
        let is_finished = |Command { event, queue, .. }: &mut Command| {
            let is_finished = !busy_streams.contains(&queue.stream) && event.is_finished();
            if !is_finished && queue.is_in_order {
                busy_streams.insert(queue.stream);
            }
            is_finished
        };
        let (mut timed, mut failed) = (Vec::new(), 0);
        for command in self.unfinished.extract_if(.., is_finished) {
            let Some([queued, start, end]) = command.event.times() else {
                failed += 1;
                continue;
            };
            if queued != 0 {
                let offset = self.offsets.entry(command.queue.device).or_default();
                offset.observe(queued, [command.call.start_ns, command.call.end_ns]);
            }
            timed.push((command, [start, end]));
        }
        writer::count_loss(Loss::Vendor, failed);
        // One offset for all of these keeps a queue's commands in their order.
        for (command, times) in timed {
            let offset = self.offsets.get(&command.queue.device).copied().unwrap_or_default();
            command.record(times.map(|time| offset.apply(time)));
        }
    }
}

impl Command {
    fn record(&self, [start_ns, end_ns]: [u64; 2]) {
        let Self { queue, call, work, .. } = self;
        let ns = call.start_ns.midpoint(call.end_ns).min(call.start_ns + INTO_CALL_NS);
        let record = DeviceWork {
            api: DeviceApi::OpenCl,
            op: work.op,
            device: queue.device,
            device_names: queue.device_names,
            context: queue.context,
            stream: queue.stream,
            correlation: call.correlation,
            launch: Some(Launch { thread: call.thread, ns }),
            start_ns,
            end_ns,
            bytes: work.bytes,
            shape: work.shape,
            ..DeviceWork::default()
        };
        writer::device_work(&record, work.name());
    }
}
