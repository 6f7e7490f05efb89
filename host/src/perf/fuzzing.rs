//! For fuzzing: a ring that the kernel has not written.

use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::{HEAD, Ring, TAIL};

const WORDS: usize = 512;

impl Ring {
    /// `start` counts words, and may be past the ring's end.
    pub fn holding(start: u32, records: &[u8]) -> Self {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks the address.
        let base = unsafe { libc::mmap(ptr::null_mut(), 2 * WORDS * 8, access, flags, -1, 0) };
        assert_ne!(base, libc::MAP_FAILED);
        let ring = Self { base: base.cast(), page_words: WORDS, data_words: WORDS };
        // SAFETY: the mapping has this size, and zeros are valid atomics.
        let (control, data) =
            unsafe { slice::from_raw_parts(ring.base, 2 * WORDS) }.split_at(WORDS);
        let mut end = u64::from(start);
        for word in records.as_chunks().0.iter().take(WORDS) {
            data[end as usize % WORDS].store(u64::from_ne_bytes(*word), Relaxed);
            end += 1;
        }
        control[TAIL].store(8 * u64::from(start), Relaxed);
        control[HEAD].store(8 * end, Relaxed);
        ring
    }
}
