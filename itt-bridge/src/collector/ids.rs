//! ITT's ids, and the spans that they stand for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use kernspan_probe::SpanContext;
use kernspan_probe::writer::{self, Pick};

/// `__itt_id`
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Id([u64; 3]);

/// The spans of ids. A parent may be on another thread, and may have ended.
static SPANS: Contexts = Contexts::new();

#[inline(always)]
pub(super) fn mix(key: u64, part: u64) -> u64 {
    (key ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

impl Id {
    pub const NULL: Self = Self([0; 3]);

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0[0] | self.0[1] | self.0[2] == 0
    }

    /// Zero for the null id.
    #[inline(always)]
    pub fn key(self) -> u64 {
        if self.is_null() { 0 } else { self.0.into_iter().fold(0, mix) }
    }

    pub fn span(self) -> Option<SpanContext> {
        let key = Some(self.key()).filter(|key| *key != 0)?;
        writer::context_of(Pick::Itt(key)).or_else(|| SPANS.get(key))
    }

    pub fn stand_for(self, span: Option<SpanContext>) {
        if !self.is_null() {
            SPANS.set(self.key(), span);
        }
    }
}

/// Remembers the spans of the keys that were last used. It never waits: of two threads that meet
/// at one entry, the second goes without.
pub(super) struct Contexts([[Entry; 4]; 1024]);

struct Entry {
    /// Odd while it is written.
    version: AtomicU32,
    /// Grows with each use, within its set.
    used: AtomicU32,
    key: AtomicU64,
    words: [AtomicU64; 4],
}

impl Contexts {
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
            }; 1024],
        )
    }

    fn set_of(&self, key: u64) -> &[Entry; 4] {
        &self.0[mix(key, 1) as u32 as usize >> 22]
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
        let SpanContext { trace: [high, low], span, sampled, remote } = span.unwrap_or_default();
        let words = [high, low, span, u64::from(sampled) | u64::from(remote) << 1];
        entry.words.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        entry.version.store(version.wrapping_add(2), Release);
    }

    pub fn get(&self, key: u64) -> Option<SpanContext> {
        let entry = self.entry(key)?;
        let version = entry.version.load(Acquire) & !1;
        let [high, low, span, flags] = entry.words.each_ref().map(|word| word.load(Relaxed));
        let is_same_key = entry.key.load(Relaxed) == key;
        fence(Acquire);
        if !is_same_key || entry.version.load(Relaxed) != version {
            return None;
        }
        entry.used.store(self.next_use(key), Relaxed);
        SpanContext { trace: [high, low], span, sampled: flags & 1 != 0, remote: flags & 2 != 0 }
            .valid()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_use_outlasts_any_number_of_others() {
        static SPANS: Contexts = Contexts::new();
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
