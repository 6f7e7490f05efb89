//! The recent calls that launched work. PTI's records are matched with them by time.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicIsize, Ordering};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::{DeviceCall, Launch, Loss, writer};

use crate::calls;
use crate::common::lock;

const REMEMBERED: usize = 1 << 17;
/// A record's call is never further back than the calls that other threads began meanwhile.
const MAX_SEARCH: usize = 4096;

#[derive(Clone, Copy)]
struct Entry {
    ns: u64,
    /// What a record knows of its call: the thread of an append, or the queue of an execution.
    key: usize,
    thread: u32,
    correlation: u32,
}

struct Recent(Mutex<VecDeque<Entry>>);

impl Recent {
    fn add(&self, key: usize, &DeviceCall { thread, correlation, .. }: &DeviceCall) {
        let mut entries = lock(&self.0);
        if entries.len() == REMEMBERED {
            entries.pop_front();
        }
        // The clock is read under the lock, which keeps the entries sorted.
        entries.push_back(Entry { ns: monotonic_ns(), key, thread, correlation });
    }

    fn last_by(&self, key: usize, ns: u64) -> Option<Entry> {
        let entries = lock(&self.0);
        let earlier = entries.range(..entries.partition_point(|entry| entry.ns <= ns));
        earlier.rev().take(MAX_SEARCH).find(|entry| entry.key == key).copied()
    }
}

static APPENDS: Recent = Recent(Mutex::new(VecDeque::new()));
static EXECUTIONS: Recent = Recent(Mutex::new(VecDeque::new()));

/// Operations on immediate lists that PTI has not reported yet.
static UNREPORTED: AtomicIsize = AtomicIsize::new(0);

pub(super) fn note_append(call: &DeviceCall) {
    APPENDS.add(call.thread as usize, call);
}

/// PTI gives a replayed operation the thread that once recorded it, so we note the one that runs it.
pub(super) fn note_execution(queue: usize, call: &DeviceCall) {
    EXECUTIONS.add(queue, call);
}

pub(super) fn expect_record() {
    UNREPORTED.fetch_add(1, Ordering::Relaxed);
}

/// The launch and the correlation id of a record from an immediate list.
pub(super) fn append(thread: u32, append_ns: u64) -> (Option<Launch>, u32) {
    UNREPORTED.fetch_sub(1, Ordering::Relaxed);
    let call = APPENDS.last_by(thread as usize, append_ns);
    let correlation = call.map_or_else(calls::next_correlation, |call| call.correlation);
    (Some(Launch { thread, ns: append_ns }), correlation)
}

/// The same for a record from a list that `queue` executed.
pub(super) fn execution(queue: usize, submit_ns: u64) -> (Option<Launch>, u32) {
    match EXECUTIONS.last_by(queue, submit_ns) {
        Some(Entry { ns, thread, correlation, .. }) => (Some(Launch { thread, ns }), correlation),
        None => (None, calls::next_correlation()),
    }
}

/// Counts as lost what is still running, or was never waited for.
pub(super) fn give_up_on_unreported() {
    writer::count_loss(Loss::Vendor, UNREPORTED.swap(0, Ordering::Relaxed).max(0) as usize);
}
