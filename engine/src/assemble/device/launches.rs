//! Recent launches, by correlation id.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::assemble::history::Owner;

/// Fills a table of 2^18 buckets, which takes 14 MiB.
const GENERATION: usize = 225_000;

/// What a launch belongs to, and when it was made.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub owner: Owner,
    pub ns: u64,
}

/// Ids come nearly in order. Keeping their low bits, which pick the bucket, walks the table in order
/// too, where a proper hash would miss the cache on every launch.
#[derive(Default)]
struct NeighbourHasher(u64);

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
/// Instead the older of two generations is dropped whenever the newer is full.
#[derive(Default)]
pub(super) struct Launches {
    newer: HashMap<u32, Origin, BuildHasherDefault<NeighbourHasher>>,
    older: HashMap<u32, Origin, BuildHasherDefault<NeighbourHasher>>,
}

impl Launches {
    /// False if the id had just been inserted.
    pub fn insert(&mut self, correlation: u32, origin: Origin) -> bool {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(correlation, origin).is_none()
    }

    pub fn get(&self, correlation: u32) -> Option<Origin> {
        self.newer.get(&correlation).or_else(|| self.older.get(&correlation)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_lasts_for_one_generation_at_least_and_two_at_most() {
        let mut launches = Launches::default();
        let mut insert_up_to = |ids: std::ops::Range<usize>| {
            ids.for_each(|id| {
                assert!(launches.insert(id as u32, Origin { owner: Owner::Nobody, ns: id as u64 }))
            });
            [7, 7].map(|id| launches.get(id).map(|origin| origin.ns))
        };
        assert_eq!(insert_up_to(0..2 * GENERATION), [Some(7); 2]);
        assert_eq!(insert_up_to(2 * GENERATION..2 * GENERATION + 1), [None; 2]);
    }
}
