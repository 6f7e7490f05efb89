//! Recent launches, by correlation id.

use rustc_hash::FxHashMap;

use crate::assemble::history::Owner;

/// Fills a table of 2^18 buckets, which takes 14 MiB.
const GENERATION: usize = 225_000;

/// What a launch belongs to, and when it was made.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub owner: Owner,
    pub ns: u64,
}

/// All the kernels of a graph's replay share one id, so an entry is not removed when it is used.
/// Instead the older of two generations is dropped whenever the newer is full.
#[derive(Default)]
pub(super) struct Launches {
    newer: FxHashMap<u32, Origin>,
    older: FxHashMap<u32, Origin>,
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
