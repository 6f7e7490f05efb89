//! Records the API calls that our own hooks intercept, on the thread that makes them.
//!
//! A *spin* is a thread's consecutive polls of a device. Its polls are merged, so that a busy wait
//! does not fill the pool.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::{CallRole, DeviceApi, DeviceCall, Name, NameSite, writer};

use crate::fork;

/// A spin writes one record in this time, however fast it polls.
const BATCH_NS: u64 = 100_000;
/// The engine may have forgotten the parent of polls that are older.
const STALE_NS: u64 = 1_000_000_000;

/// A function of a vendor's interface.
pub(crate) struct Function {
    api: DeviceApi,
    pub name: &'static str,
    site: NameSite,
}

/// The last poll, which found work unfinished, and those up to it that have not been written.
#[derive(Clone, Copy)]
struct Spin {
    name: Name<'static>,
    thread: u32,
    last_ns: u64,
    unwritten: Option<DeviceCall>,
}

thread_local!(static SPIN: Cell<Option<Spin>> = const { Cell::new(None) });

pub(crate) fn next_correlation() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Function {
    pub const fn new(api: DeviceApi, name: &'static str) -> Self {
        Self { api, name, site: NameSite::new() }
    }

    /// A call that begins now.
    pub fn begin(&self, role: CallRole) -> DeviceCall {
        let correlation = if role == CallRole::Poll { 0 } else { next_correlation() };
        let (api, thread, start_ns) = (self.api, fork::thread_id(), monotonic_ns());
        DeviceCall {
            api,
            role,
            thread,
            correlation,
            start_ns,
            end_ns: start_ns,
            ..DeviceCall::default()
        }
    }

    /// Records a call that has just returned, and returns the time.
    pub fn end(&self, call: DeviceCall) -> u64 {
        let end_ns = monotonic_ns();
        SPIN.take().inspect(|spin| spin.write_rest(&call));
        writer::device_call(&DeviceCall { end_ns, ..call }, self.site.fixed(self.name));
        end_ns
    }

    /// Records a poll that has just returned. A spin's first and last are written at once, and those
    /// between in batches. If a spin gives up, its last batch waits for the thread's next call.
    pub fn end_poll(&self, call: DeviceCall, found_finished: bool) {
        let (name, end_ns) = (self.site.fixed(self.name), monotonic_ns());
        let mut poll = DeviceCall { end_ns, ..call };
        let mut may_wait = false;
        match SPIN.take() {
            Some(spin) if spin.goes_on_with(&call, name) => {
                if let Some(batch) = spin.unwritten {
                    poll = DeviceCall { end_ns, repeats: batch.repeats + 1, ..batch };
                }
                may_wait = !found_finished && end_ns - poll.start_ns < BATCH_NS;
            }
            Some(spin) => spin.write_rest(&call),
            None => {}
        }
        if !may_wait {
            write_polls(poll, name);
        }
        let unwritten = may_wait.then_some(poll);
        let spin = Spin { name, thread: call.thread, last_ns: end_ns, unwritten };
        SPIN.set((!found_finished).then_some(spin));
    }
}

impl Spin {
    fn goes_on_with(&self, poll: &DeviceCall, name: Name<'_>) -> bool {
        (self.name, self.thread) == (name, poll.thread)
            && poll.start_ns.saturating_sub(self.last_ns) <= DeviceCall::MAX_POLL_GAP_NS
    }

    /// The thread's id differs after a fork, and then the polls were the parent's.
    fn write_rest(&self, next: &DeviceCall) {
        let is_recent = next.start_ns.saturating_sub(self.last_ns) < STALE_NS;
        if let Some(batch) = self.unwritten.filter(|_| is_recent && self.thread == next.thread) {
            write_polls(batch, self.name);
        }
    }
}

fn write_polls(polls: DeviceCall, name: Name<'_>) {
    writer::device_call(&DeviceCall { correlation: next_correlation(), ..polls }, name);
}
