//! The pool of buffers into which CUPTI writes its activity records.

use std::sync::{Mutex, MutexGuard};

use kernspan_probe::contain_panic;

/// CUPTI clears a buffer on the launching thread, and takes a new one after each flush.
const BUFFER_WORDS: usize = (256 << 10) / 8;
const MAX_SPARE: usize = 32;

struct Pool {
    /// Buffers that CUPTI has. They are never freed unless it returns them.
    lent: Vec<Vec<u64>>,
    spare: Vec<Vec<u64>>,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool { lent: Vec::new(), spare: Vec::new() });
    crate::common::lock(&POOL)
}

pub(super) unsafe extern "C" fn requested(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    let lent: *mut u8 = contain_panic(|| {
        let mut pool = pool();
        let mut words = pool.spare.pop().unwrap_or_else(|| vec![0; BUFFER_WORDS]);
        let lent = words.as_mut_ptr().cast();
        pool.lent.push(words);
        lent
    });
    // SAFETY: CUPTI passes the addresses of its three variables.
    unsafe {
        (*buffer, *size, *max_records) =
            (lent, if lent.is_null() { 0 } else { BUFFER_WORDS * 8 }, 0)
    };
}

/// Runs `read`, unless the buffer was lent by a profiler before us.
pub(super) fn take_back(buffer: *mut u8, read: impl FnOnce()) {
    contain_panic(|| {
        let is_returned = |words: &mut Vec<u64>| words.as_ptr().addr() == buffer.addr();
        let Some(words) = pool().lent.extract_if(.., is_returned).next() else { return };
        read();
        let mut pool = pool();
        if pool.spare.len() < MAX_SPARE {
            pool.spare.push(words);
        }
    });
}

/// After a flush, CUPTI has a buffer only if some work in it has not finished.
pub(super) fn are_lent() -> bool {
    !pool().lent.is_empty()
}
