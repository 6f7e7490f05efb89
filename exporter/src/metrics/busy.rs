//! The length of a union of intervals that come roughly in order, in bounded memory.

/// The sum is exact if no interval comes more than half this many places late.
const MAX_INTERVALS: usize = if cfg!(test) { 16 } else { 1 << 16 };

#[derive(Default)]
pub(super) struct Busy {
    recent: Vec<[u64; 2]>,
    /// The length of the union before `floor`.
    settled: u64,
    floor: u64,
}

impl Busy {
    pub fn add(&mut self, start: u64, end: u64) {
        if end > start.max(self.floor) {
            self.recent.push([start.max(self.floor), end]);
        }
        if self.recent.len() >= MAX_INTERVALS {
            self.merge();
            let excess = self.recent.len().saturating_sub(MAX_INTERVALS / 2);
            for [start, end] in self.recent.drain(..excess) {
                self.settled += end - start;
                self.floor = end;
            }
        }
    }

    pub fn total_ns(&mut self) -> u64 {
        self.merge();
        self.settled + self.recent.iter().map(|[start, end]| end - start).sum::<u64>()
    }

    fn merge(&mut self) {
        // The stable sort gains from the runs that are in order already.
        self.recent.sort();
        self.recent.dedup_by(|later, earlier| {
            let overlaps = later[0] <= earlier[1];
            if overlaps {
                earlier[1] = earlier[1].max(later[1]);
            }
            overlaps
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_work_counts_once_however_much_there_is() {
        let mut busy = Busy::default();
        for base in (0..1000).map(|round| round * 100) {
            [[8, 15], [0, 10], [2, 3]]
                .iter()
                .for_each(|[start, end]| busy.add(base + start, base + end));
            assert!(busy.recent.len() < MAX_INTERVALS);
        }
        assert_eq!(busy.total_ns(), 15_000);
    }
}
