//! What CUPTI's records cover, in a process that has them only in windows.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::os;

/// All that was launched between these times has its records. Without windows, that is always.
static FROM_NS: AtomicU64 = AtomicU64::new(0);
static UNTIL_NS: AtomicU64 = AtomicU64::new(u64::MAX);
/// CUPTI counts its correlation ids from 1 again after each detaching, so they get an offset.
static ID_OFFSET: AtomicU32 = AtomicU32::new(0);
static HIGHEST_ID: AtomicU32 = AtomicU32::new(0);
/// The thread whose calls are ours, and not the program's.
static OWN_THREAD: AtomicU32 = AtomicU32::new(0);

/// Nothing is covered until [`begin`].
pub(super) fn await_window() {
    FROM_NS.store(u64::MAX, Relaxed);
    ID_OFFSET.fetch_add(HIGHEST_ID.swap(0, Relaxed), Relaxed);
}

pub(super) fn begin() {
    UNTIL_NS.store(u64::MAX, Relaxed);
    FROM_NS.store(monotonic_ns(), Relaxed);
}

pub(super) fn end() {
    UNTIL_NS.store(monotonic_ns(), Relaxed);
}

pub(super) fn has_windows() -> bool {
    FROM_NS.load(Relaxed) != 0
}

pub(super) fn covers(start_ns: u64, end_ns: u64) -> bool {
    FROM_NS.load(Relaxed) <= start_ns && end_ns <= UNTIL_NS.load(Relaxed)
}

pub(super) fn correlation(id: u32) -> u32 {
    if id > HIGHEST_ID.load(Relaxed) {
        HIGHEST_ID.store(id, Relaxed);
    }
    id.wrapping_add(ID_OFFSET.load(Relaxed))
}

pub(super) fn leave_out_this_thread() {
    OWN_THREAD.store(os::thread_id(), Relaxed);
}

pub(super) fn is_own(thread: u32) -> bool {
    thread == OWN_THREAD.load(Relaxed)
}
