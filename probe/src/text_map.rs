//! A map from text to values that never locks, so it is safe across `fork` and in any callback.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::text::hash;

const BUCKETS: usize = 1 << 14;
const MAX_BYTES: usize = 16 << 20;

/// An insert-only map for statics. Entries are never freed, and take 16 MiB at most.
pub struct TextMap<T> {
    buckets: [AtomicPtr<Entry<T>>; BUCKETS],
    bytes: AtomicUsize,
    values: PhantomData<T>,
}

struct Entry<T> {
    next: *mut Entry<T>,
    key: CString,
    value: T,
}

impl<T: Send> TextMap<T> {
    /// An empty map.
    #[expect(clippy::new_without_default, reason = "it is only meant for statics")]
    pub const fn new() -> Self {
        Self {
            buckets: [const { AtomicPtr::new(ptr::null_mut()) }; BUCKETS],
            bytes: AtomicUsize::new(0),
            values: PhantomData,
        }
    }

    /// Finds the value of a key that has no NUL, and is no longer than [`MAX_TEXT`](crate::MAX_TEXT).
    pub fn get(&self, text: &[u8]) -> Option<&T> {
        self.find(self.bucket(text).load(Ordering::Acquire), text)
    }

    fn bucket(&self, text: &[u8]) -> &AtomicPtr<Entry<T>> {
        &self.buckets[(hash(text) >> 40) as usize % BUCKETS]
    }

    /// Finds the value of `text`, or stores what `make` returns. `None` once the map is full.
    ///
    /// The key is `text` up to its first NUL and [`MAX_TEXT`](crate::MAX_TEXT). `make` gets the
    /// stored key, whose address stays valid for as long as the value exists.
    pub fn get_or_insert(&self, text: &[u8], make: impl FnOnce(&CStr) -> T) -> Option<&T> {
        let text = crate::truncation::clip_and_count(text);
        let text = CStr::from_bytes_until_nul(text).map_or(text, CStr::to_bytes);
        let bucket = self.bucket(text);
        let mut head = bucket.load(Ordering::Acquire);
        if let Some(value) = self.find(head, text) {
            return Some(value);
        }
        if self.bytes.load(Ordering::Relaxed) >= MAX_BYTES {
            return None;
        }
        self.bytes.fetch_add(size_of::<Entry<T>>() + text.len() + 32, Ordering::Relaxed);
        let key = CString::new(text).ok()?;
        let value = make(&key);
        let entry = Box::into_raw(Box::new(Entry { next: head, key, value }));
        while let Err(newer) =
            bucket.compare_exchange(head, entry, Ordering::AcqRel, Ordering::Acquire)
        {
            if let Some(value) = self.find(newer, text) {
                // SAFETY: the entry was never published, so it is still ours alone.
                drop(unsafe { Box::from_raw(entry) });
                return Some(value);
            }
            head = newer;
            // SAFETY: as above.
            unsafe { (*entry).next = head };
        }
        self.find(entry, text)
    }

    fn find(&self, mut next: *mut Entry<T>, text: &[u8]) -> Option<&T> {
        // SAFETY: published entries are never changed or freed.
        while let Some(entry) = unsafe { next.as_ref() } {
            if entry.key.as_bytes() == text {
                return Some(&entry.value);
            }
            next = entry.next;
        }
        None
    }
}

/// Makes a key for a [`TextMap`], which must have no NUL, from some numbers.
#[inline]
pub fn number_key(parts: [u64; 3]) -> [u8; 30] {
    std::array::from_fn(|at| (parts[at / 10] >> (at % 10 * 7)) as u8 | 0x80)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_agree_on_each_value() {
        static MAP: TextMap<usize> = TextMap::new();
        let values_seen_by = |thread| {
            (0..20_000)
                .map(|n| *MAP.get_or_insert(format!("name {n}").as_bytes(), |_| thread).unwrap())
                .collect::<Vec<_>>()
        };
        let other = std::thread::spawn(move || values_seen_by(1));
        assert_eq!(values_seen_by(0), other.join().unwrap());
    }

    #[test]
    fn a_full_map_keeps_what_it_has_and_refuses_the_rest() {
        static MAP: TextMap<usize> = TextMap::new();
        let insert = |n| MAP.get_or_insert(format!("{n:04000}").as_bytes(), |_| n).copied();
        let stored = (0..10_000).filter_map(insert).count();
        assert!((4_000..4_200).contains(&stored), "{stored}");
        assert_eq!(insert(5), Some(5));
    }
}
