//! The pool of buffers into which CUPTI writes its activity records.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use kernspan_cuda_sys::cupti;
use kernspan_probe::{contain_panic, process};

use super::{CUPTI, records};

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

pub(super) unsafe extern "C" fn completed(
    _: *mut c_void,
    _: u32,
    buffer: *mut u8,
    _: usize,
    used: usize,
) {
    contain_panic(|| {
        let is_returned = |words: &mut Vec<u64>| words.as_ptr().addr() == buffer.addr();
        // One that is not ours was lent by a profiler before us.
        let Some(words) = pool().lent.extract_if(.., is_returned).next() else { return };
        if let Some(cupti) = CUPTI.get().filter(|_| used > 0 && process::is_recording()) {
            let (mut record, mut reader) = (ptr::null(), records::Reader::default());
            // SAFETY: CUPTI has filled `used` bytes, and gives pointers to whole records in them.
            unsafe {
                while (cupti.next_record)(buffer, used, &mut record) == cupti::SUCCESS {
                    reader.write(record, &cupti.apis);
                }
            }
        }
        let mut pool = pool();
        if pool.spare.len() < MAX_SPARE {
            pool.spare.push(words);
        }
    });
}
