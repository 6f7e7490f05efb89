//! Recent launches, by correlation id.

use std::hash::{BuildHasherDefault, Hasher};

use kernspan_model::BoundedMap;

use crate::assemble::history::Owner;

/// Fills a table of 2^18 buckets, which takes 16 MiB.
pub(super) const GENERATION: usize = 225_000;

/// What a launch belongs to, and where and when it was made.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub owner: Owner,
    /// Zero if it is not known.
    pub thread: u32,
    pub ns: u64,
}

/// Ids come nearly in order. Keeping their low bits, which pick the bucket, walks the table in order
/// too, where a proper hash would miss the cache on every launch.
#[derive(Default)]
pub(super) struct NeighbourHasher(u64);

impl Hasher for NeighbourHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.0 = self.0 << 8 | u64::from(*byte));
    }

    fn write_u32(&mut self, id: u32) {
        self.0 = id.into();
    }

    fn finish(&self) -> u64 {
        // The top bits tell apart the entries of one bucket.
        self.0 | self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56 << 56
    }
}

/// All the kernels of a graph's replay share one id, so an entry is not removed when it is used.
pub(super) type Launches = BoundedMap<u32, Origin, BuildHasherDefault<NeighbourHasher>>;
