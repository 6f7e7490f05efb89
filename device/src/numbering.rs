//! Assigns small consecutive numbers to the handles and UUIDs of an API, for use as span
//! attributes.

use std::collections::BTreeMap;

pub(crate) struct Numbering<K> {
    known: BTreeMap<K, u32>,
    next: u32,
}

impl<K: Ord> Numbering<K> {
    /// A program that makes queues without end must not make this grow without end.
    const MAX_KNOWN: usize = 1 << 16;

    pub const fn new() -> Self {
        Self { known: BTreeMap::new(), next: 0 }
    }

    pub fn number(&mut self, key: K) -> u32 {
        if self.known.len() == Self::MAX_KNOWN {
            self.known.clear();
        }
        *self.known.entry(key).or_insert_with(|| {
            self.next = self.next.wrapping_add(1);
            self.next.wrapping_sub(1)
        })
    }
}
