//! Stops the program's threads at points where CUPTI can be detached.
//!
//! Work that is launched during `cuptiFinalize` makes the GPU fault, and a thread that is held on entering a
//! call corrupts CUPTI's heap. So a thread is stopped only as a call returns, or as a timed marker begins.
//!
//! A thread that launches only in timed markers is harmless while it is outside them. A *free* launcher has
//! launched elsewhere too. It might do so again at any moment, so it must be stopped.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::Duration;

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::{CallRole, DeviceApi, DeviceCall, Name, os, writer};

use super::worker::Worker;
use crate::common::lock;

/// If detaching hangs, the program goes on after so long.
const LONGEST_STOP: Duration = Duration::from_secs(10);
/// A thread that has begun no step for so long no longer counts as one that runs steps.
const RECENT_NS: u64 = 10_000_000_000;
/// A shorter wait is no stall.
const LEAST_STALL_NS: u64 = 1_000_000;

/// Which threads are to stop.
#[derive(Clone, Copy)]
pub(super) enum Stopping {
    Nobody,
    Launchers,
    Everybody,
}

/// A thread of the program that uses CUDA.
#[derive(Default)]
pub(super) struct Caller {
    pub thread: u32,
    /// How many calls it is in, and the [`SUBSCRIPTION`] in which those were counted.
    calls: AtomicU32,
    subscription: AtomicU32,
    timed_markers: AtomicU32,
    /// Those that would be timed, but are not, as after a pause.
    untimed_markers: AtomicU32,
    outer_stream: AtomicUsize,
    last_step_ns: AtomicU64,
    is_free_launcher: AtomicBool,
    is_stopped: AtomicBool,
    /// The start of the last attaching that it has a stall for.
    stalled_ns: AtomicU64,
}

static CALLERS: Mutex<Vec<Weak<Caller>>> = Mutex::new(Vec::new());
static STOPPING: AtomicU8 = AtomicU8::new(Stopping::Nobody as u8);
static SUBSCRIPTION: AtomicU32 = AtomicU32::new(0);
static RELEASED: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
static OWN_CALLS: Mutex<()> = Mutex::new(());
/// The thread that asks for stops. It is woken when a thread has stopped.
pub(super) static DETACHER: Worker = Worker::new();

thread_local! {
    static CALLER: Arc<Caller> = Caller::register();
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// For our own threads, which are never stopped.
pub(super) fn exempt_this_thread() {
    IS_OURS.set(true);
}

pub(super) fn is_exempt() -> bool {
    IS_OURS.get()
}

/// Such a thread holds this while it calls CUDA, and the detacher while it detaches.
pub(super) fn own_calls() -> MutexGuard<'static, ()> {
    lock(&OWN_CALLS)
}

impl Caller {
    fn register() -> Arc<Self> {
        let caller = Arc::new(Self { thread: os::thread_id(), ..Self::default() });
        let mut all = lock(&CALLERS);
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&caller));
        caller
    }

    /// It may stop the thread. `None` inside a marker on the same stream, whose step has this one's work.
    pub fn begin_timed_marker(stream: usize) -> Option<Arc<Self>> {
        let caller = CALLER.try_with(Arc::clone).ok()?;
        match caller.timed_markers.load(Relaxed) {
            0 => caller.outer_stream.store(stream, Relaxed),
            _ if caller.outer_stream.load(Relaxed) == stream => return None,
            _ => {}
        }
        caller.timed_markers.fetch_add(1, SeqCst);
        caller.stop_if_asked();
        Some(caller)
    }

    pub fn note_step(&self, ns: u64) {
        self.last_step_ns.store(ns, Relaxed);
    }

    pub fn end_timed_marker(&self) {
        self.timed_markers.fetch_sub(1, SeqCst);
    }

    /// It may stop the thread too.
    pub fn begin_untimed_marker() -> Option<Arc<Self>> {
        let caller = CALLER.try_with(Arc::clone).ok()?;
        caller.untimed_markers.fetch_add(1, SeqCst);
        caller.stop_if_asked();
        Some(caller)
    }

    pub fn end_untimed_marker(&self) {
        self.untimed_markers.fetch_sub(1, SeqCst);
    }

    fn is_in_marker(&self) -> bool {
        self.timed_markers.load(SeqCst) > 0 || self.untimed_markers.load(SeqCst) > 0
    }

    fn calls(&self) -> u32 {
        // Those of an earlier subscription were never seen to return.
        let is_current = self.subscription.load(Relaxed) == SUBSCRIPTION.load(Relaxed);
        if is_current { self.calls.load(SeqCst) } else { 0 }
    }

    fn may_launch(&self) -> bool {
        self.is_free_launcher.load(Relaxed) || self.is_in_marker()
    }

    fn stop_if_asked(&self) {
        let is_asked = || match STOPPING.load(SeqCst) {
            0 => false,
            level => level == Stopping::Everybody as u8 || self.may_launch(),
        };
        if is_asked() {
            let start_ns = monotonic_ns();
            self.is_stopped.store(true, SeqCst);
            DETACHER.wake();
            let (mutex, released) = &RELEASED;
            // Under the lock, so that a thread on its way out is not counted for the next stop.
            let held = released.wait_timeout_while(lock(mutex), LONGEST_STOP, |()| is_asked());
            if is_asked() {
                STOPPING.store(Stopping::Nobody as u8, SeqCst);
                released.notify_all();
            }
            self.is_stopped.store(false, SeqCst);
            drop(held);
            self.write_stall("detaching CUPTI", [start_ns, monotonic_ns()]);
        }
    }

    fn write_stall(&self, reason: &str, [start_ns, end_ns]: [u64; 2]) {
        if end_ns - start_ns >= LEAST_STALL_NS {
            let (api, role, thread) = (DeviceApi::Cuda, CallRole::Profiler, self.thread);
            let stall = DeviceCall { api, role, thread, start_ns, end_ns, ..DeviceCall::default() };
            writer::device_call(&stall, Name::shared(reason.as_bytes()));
        }
    }

    fn runs_steps(&self, now_ns: u64) -> bool {
        let last_ns = self.last_step_ns.load(Relaxed);
        last_ns > 0 && now_ns.saturating_sub(last_ns) < RECENT_NS
    }
}

fn with_caller(visit: impl FnOnce(&Caller)) {
    if !is_exempt() {
        let _ = CALLER.try_with(|caller| visit(caller));
    }
}

/// For CUPTI's callback, as is the next.
pub(super) fn enter_call(launches: bool) {
    with_caller(|caller| {
        caller.calls.store(caller.calls() + 1, SeqCst);
        caller.subscription.store(SUBSCRIPTION.load(Relaxed), Relaxed);
        if launches && !caller.is_in_marker() {
            caller.is_free_launcher.store(true, Relaxed);
        }
    });
}

/// It may stop the thread.
pub(super) fn exit_call() {
    with_caller(|caller| {
        if let Some(outer) = caller.calls().checked_sub(1) {
            caller.calls.store(outer, SeqCst);
            if outer == 0 {
                caller.stop_if_asked();
            }
        }
    });
}

pub(super) fn begin_subscription() {
    SUBSCRIPTION.fetch_add(1, Relaxed);
}

pub(super) fn set_stopping(who: Stopping) {
    let _held = lock(&RELEASED.0);
    STOPPING.store(who as u8, SeqCst);
    RELEASED.1.notify_all();
}

/// False once a thread has tired of waiting, and has called the stop off.
pub(super) fn stops_everybody() -> bool {
    STOPPING.load(SeqCst) == Stopping::Everybody as u8
}

fn callers() -> Vec<Arc<Caller>> {
    lock(&CALLERS).iter().filter_map(Weak::upgrade).collect()
}

/// Where the program's threads are.
#[derive(Default)]
pub(super) struct Census {
    pub stopped: usize,
    /// Those that may launch, and have yet to stop.
    pub launchers: usize,
    /// Of those, the ones that are in no call, and so may never stop.
    pub idle_launchers: usize,
    /// Any that are in a call.
    pub in_calls: usize,
}

pub(super) fn census() -> Census {
    let (mut census, _held) = (Census::default(), lock(&RELEASED.0));
    for caller in callers() {
        if caller.is_stopped.load(SeqCst) {
            census.stopped += 1;
            continue;
        }
        let (is_in_call, may_launch) = (caller.calls() > 0, caller.may_launch());
        census.launchers += usize::from(may_launch);
        census.idle_launchers += usize::from(may_launch && !is_in_call);
        census.in_calls += usize::from(is_in_call);
    }
    census
}

/// How many threads have lately run steps.
pub(super) fn step_threads() -> usize {
    let now_ns = monotonic_ns();
    callers().iter().filter(|caller| caller.runs_steps(now_ns)).count()
}

/// Attaching holds a lock that every launch needs, so each launcher that is known by now gets a stall.
pub(super) fn write_attach_stalls(time: [u64; 2]) {
    for caller in callers().iter().filter(|it| it.may_launch() || it.runs_steps(time[1])) {
        if caller.stalled_ns.swap(time[0], Relaxed) != time[0] {
            caller.write_stall("attaching CUPTI", time);
        }
    }
}
