//! A fixed-size, lock-free cache from keys to span contexts, for APIs whose handles are too small
//! to hold a context.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::SpanContext;

/// A four-way set-associative cache with LRU eviction. It never waits: if two threads write one
/// entry at once, the second write is lost.
pub struct ContextCache<const SETS: usize = 1024>([[Entry; 4]; SETS]);

struct Entry {
    /// A sequence lock: odd while the entry is being written.
    version: AtomicU32,
    /// Grows with each use, within its set.
    used: AtomicU32,
    key: AtomicU64,
    words: [AtomicU64; 4],
}

impl<const SETS: usize> ContextCache<SETS> {
    /// An empty one.
    #[expect(clippy::new_without_default, reason = "it is only meant for statics")]
    pub const fn new() -> Self {
        Self(
            [const {
                [const {
                    Entry {
                        version: AtomicU32::new(0),
                        used: AtomicU32::new(0),
                        key: AtomicU64::new(0),
                        words: [const { AtomicU64::new(0) }; 4],
                    }
                }; 4]
            }; SETS],
        )
    }

    fn set_of(&self, key: u64) -> &[Entry; 4] {
        let hash = (key ^ 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        &self.0[((hash * SETS as u64) >> 32) as usize]
    }

    fn entry(&self, key: u64) -> Option<&Entry> {
        self.set_of(key).iter().find(|entry| entry.key.load(Relaxed) == key)
    }

    fn next_use(&self, key: u64) -> u32 {
        let uses = self.set_of(key).iter().map(|entry| entry.used.load(Relaxed));
        uses.max().unwrap_or(0).wrapping_add(1)
    }

    /// `None` forgets the key.
    pub fn set(&self, key: u64, span: Option<SpanContext>) {
        let oldest = || self.set_of(key).iter().min_by_key(|entry| entry.used.load(Relaxed));
        let Some(entry) = self.entry(key).or_else(|| span.and_then(|_| oldest())) else { return };
        let version = entry.version.fetch_or(1, Acquire);
        if version & 1 != 0 {
            return;
        }
        fence(Release);
        entry.used.store(span.map_or(0, |_| self.next_use(key)), Relaxed);
        entry.key.store(key, Relaxed);
        let words = span.unwrap_or_default().pack().into_iter().flatten();
        entry.words.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        entry.version.store(version.wrapping_add(2), Release);
    }

    /// The span that was last set for `key`, unless it has been evicted.
    pub fn get(&self, key: u64) -> Option<SpanContext> {
        let entry = self.entry(key)?;
        let version = entry.version.load(Acquire) & !1;
        let [high, low, span, rest] = entry.words.each_ref().map(|word| word.load(Relaxed));
        let is_same_key = entry.key.load(Relaxed) == key;
        fence(Acquire);
        if !is_same_key || entry.version.load(Relaxed) != version {
            return None;
        }
        entry.used.store(self.next_use(key), Relaxed);
        SpanContext::unpack([[high, low], [span, rest]]).valid()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_use_outlasts_any_number_of_others() {
        static SPANS: ContextCache = ContextCache::new();
        let span = |id| Some(SpanContext::new(7, id, true));
        SPANS.set(1, span(1));
        for key in 2..100_000 {
            SPANS.set(key, span(key));
            assert_eq!([SPANS.get(1), SPANS.get(key)], [span(1), span(key)]);
        }
        SPANS.set(1, None);
        assert_eq!([SPANS.get(1), SPANS.get(2)], [None, None]);
    }
}
