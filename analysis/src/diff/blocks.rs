//! The duration of a call, and how sure it is.

const MAX_BLOCKS: usize = 32;
/// One in so many blocks is left out at each end.
const TRIMMED: usize = 5;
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

    /// The mean of the whole blocks' means, without those at both ends, and its standard error.
    pub fn each(&self) -> (f64, f64) {
        let whole = &self.sums[..(self.calls >> self.doublings) as usize];
        let mut means: Vec<_> =
            whole.iter().map(|sum| sum / (1u64 << self.doublings) as f64).collect();
        means.sort_unstable_by(f64::total_cmp);
        let inner = &means[means.len() / TRIMMED..means.len() - means.len() / TRIMMED];
        let [least, .., most] = *inner else { return (inner.first().copied().unwrap_or(0.0), 0.0) };
        // Yuen's estimate, in which those at the ends count as the nearest that stays.
        let clamped = || means.iter().map(|mean| mean.clamp(least, most));
        let (all, kept) = (means.len() as f64, inner.len() as f64);
        let centre = clamped().sum::<f64>() / all;
        let squares: f64 = clamped().map(|mean| (mean - centre).powi(2)).sum();
        let error = (squares / (kept * (kept - 1.0))).sqrt();
        // As Student's t does, since a few blocks may agree by chance.
        (inner.iter().sum::<f64>() / kept, error * (1.0 + 3.0 / (kept - 1.0)))
    }
}
