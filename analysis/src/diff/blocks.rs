//! The duration of a call, and how sure it is.

use crate::explain::estimate::{median, quantile};

const MAX_BLOCKS: usize = 32;
/// With fewer calls, nothing is known of the noise.
pub(super) const LEAST_CALLS: u64 = 5;

/// Durations, summed in consecutive blocks. Calls that are close in time are slow together, so it is
/// the blocks that vary as runs do. A cold start or a stall spoils only one of them.
#[derive(Default)]
pub(super) struct Blocks {
    pub calls: u64,
    sums: Vec<f64>,
    /// A block has two to this power of calls.
    doublings: u32,
}

impl Blocks {
    pub fn add(&mut self, ns: u64) {
        if (self.calls >> self.doublings) as usize == MAX_BLOCKS {
            self.sums = self.sums.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.doublings += 1;
        }
        let block = (self.calls >> self.doublings) as usize;
        self.sums.resize(block + 1, 0.0);
        self.sums[block] += ns as f64;
        self.calls += 1;
    }

    /// The median of the whole blocks' means, and its standard error.
    pub fn each(&self) -> (f64, f64) {
        let whole = &self.sums[..(self.calls >> self.doublings) as usize];
        let mut means: Vec<_> =
            whole.iter().map(|sum| sum / (1u64 << self.doublings) as f64).collect();
        let [low, middle, high] = [0.16, 0.5, 0.84].map(|share| quantile(&mut means, share));
        // Two estimates of a normal deviation, since either may be far too small by chance.
        let deviation = 1.483 * median(means.iter().map(|mean| (mean - middle).abs()));
        let deviation = deviation.max((high - low) / 2.0);
        // A median errs a quarter more than a mean, and few blocks understate their spread.
        let number = means.len().max(1) as f64;
        (middle, 1.253 * deviation / number.sqrt() * (1.0 + 4.0 / number))
    }
}
