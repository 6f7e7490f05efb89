//! The ids of tracks, flows and sequences.

use std::hash::{BuildHasher, Hash, RandomState};

/// Ids that differ from those of any other session, so that traces can be joined end to end.
pub(super) struct Ids {
    hasher: RandomState,
    last: u64,
}

impl Default for Ids {
    fn default() -> Self {
        Self { hasher: RandomState::new(), last: kernspan_probe::os::random_u64() >> 2 }
    }
}

impl Ids {
    /// The same for the same `key`.
    pub fn of(&self, key: impl Hash) -> u64 {
        (self.hasher.hash_one(key) >> 1).max(1)
    }

    pub fn fresh(&mut self) -> u64 {
        self.last += 1;
        self.last << 32 >> 32 | self.last.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33 << 32
    }

    /// Sequence 1 is the tracing service's own.
    pub fn sequence(&self) -> u32 {
        self.of("sequence") as u32 >> 4 | 2
    }
}
