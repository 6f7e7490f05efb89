//! The buffers into which PTI writes its records.
//!
//! `ptiFlushAllViews` races with launches, and can crash. So a buffer holds one record, which makes
//! PTI hand it back at once, and we never flush.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// The least that PTI takes: the size of its largest record.
pub(super) const BUFFER_BYTES: usize = 192;

/// Atomic, because we peek at the first word while PTI has the buffer.
type Buffer = [AtomicU64; BUFFER_BYTES / 8];

/// PTI returns a filled buffer within microseconds, unless it has already shut down.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);

/// The addresses of the buffers that PTI has.
static LENT: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn lent() -> MutexGuard<'static, BTreeSet<usize>> {
    crate::common::lock(&LENT)
}

pub(super) fn lend() -> *mut u8 {
    let buffer = Box::into_raw(Box::<Buffer>::default());
    lent().insert(buffer.expose_provenance());
    buffer.cast()
}

/// Frees a buffer that PTI has returned. It may also return another profiler's, which is left alone.
pub(super) fn take_back(buffer: *mut u8) {
    if lent().remove(&buffer.addr()) {
        // SAFETY: `lend` made it, and now that it is out of the set nothing else reaches it.
        drop(unsafe { Box::from_raw(buffer.cast::<Buffer>()) });
    }
}

pub(super) fn wait_for_filled(deadline: Instant) {
    // SAFETY: a buffer stays allocated while it is in the set, whose lock the callers below hold.
    let is_filled = |address: &usize| unsafe {
        (*std::ptr::with_exposed_provenance::<Buffer>(*address))[0].load(Ordering::Relaxed) != 0
    };
    // Only those filled by now count, or a program that goes on launching would keep us here.
    let mut filled: Vec<usize> = lent().iter().copied().filter(is_filled).collect();
    let mut last_return = Instant::now();
    while !filled.is_empty() && Instant::now() < deadline.min(last_return + LONGEST_SILENCE) {
        std::thread::sleep(Duration::from_micros(200));
        let (lent, before) = (lent(), filled.len());
        filled.retain(|address| lent.contains(address) && is_filled(address));
        if filled.len() < before {
            last_return = Instant::now();
        }
    }
}
