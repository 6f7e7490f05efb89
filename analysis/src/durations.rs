//! The distribution of many durations.

use crate::Times;

/// So many are kept as they are, which makes the percentiles of a short profile exact.
const MAX_EXACT: usize = 256;
/// A power of two has 2^6 buckets, whose middles are within 0.8% of all that they hold.
const PRECISION_BITS: u32 = 6;

/// Durations in nanoseconds. It holds buckets only from the shortest to the longest, since a profile
/// has one of these for each of thousands of names.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    count: u64,
    total: u64,
    min: u64,
    max: u64,
    exact: Vec<u64>,
    first_bucket: usize,
    buckets: Vec<u64>,
}

impl Durations {
    /// Adds one.
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.add_many(ns, 1);
    }

    /// Adds `count` equal ones that take `total_ns` together.
    #[inline]
    pub fn add_many(&mut self, total_ns: u64, count: u64) {
        let ns = if count == 1 { total_ns } else { total_ns / count };
        self.min = if self.count == 0 { ns } else { self.min.min(ns) };
        self.max = self.max.max(ns);
        self.count = self.count.saturating_add(count);
        self.total = self.total.saturating_add(total_ns);
        match self.buckets.get_mut(bucket_of(ns).wrapping_sub(self.first_bucket)) {
            Some(bucket) => *bucket = bucket.saturating_add(count),
            None => self.add_outside_buckets(ns, count),
        }
    }

    #[cold]
    fn add_outside_buckets(&mut self, ns: u64, count: u64) {
        if self.count <= MAX_EXACT as u64 {
            return self.exact.extend((0..count).map(|_| ns));
        }
        let (first, last) = (bucket_of(self.min), bucket_of(self.max));
        if !self.buckets.is_empty() {
            self.buckets.splice(..0, (first..self.first_bucket).map(|_| 0));
        }
        self.first_bucket = first;
        self.buckets.resize(last + 1 - first, 0);
        self.buckets[bucket_of(ns) - first] = count;
        for ns in std::mem::take(&mut self.exact) {
            self.buckets[bucket_of(ns) - first] += 1;
        }
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their sum.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Durations in rising order, each with how many it stands for.
    pub fn steps(&self) -> Vec<(u64, u64)> {
        let buckets = self.buckets.iter().zip(self.first_bucket..).filter(|(count, _)| **count > 0);
        let buckets =
            buckets.map(|(count, index)| (middle_of(index).clamp(self.min, self.max), *count));
        let mut steps: Vec<_> = self.exact.iter().map(|ns| (*ns, 1)).chain(buckets).collect();
        steps.sort_unstable();
        steps
    }

    /// Their summary. A percentile is the shortest duration that so many in a hundred do not exceed.
    pub fn times(&self) -> Times {
        let steps = self.steps();
        let percentile = |percent: u128| {
            let (rank, mut seen) = ((u128::from(self.count) * percent).div_ceil(100), 0);
            let reaches_rank = |(_, count): &&(u64, u64)| {
                seen += u128::from(*count);
                seen >= rank
            };
            steps.iter().find(reaches_rank).map_or(0, |(ns, _)| *ns)
        };
        Times {
            calls: self.count,
            total_ns: self.total,
            min_ns: self.min,
            p50_ns: percentile(50),
            p99_ns: percentile(99),
            max_ns: self.max,
        }
    }
}

#[inline]
fn bucket_of(ns: u64) -> usize {
    let shift = (ns | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((u64::from(shift) << PRECISION_BITS) + (ns >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket as u64 >> PRECISION_BITS).saturating_sub(1);
    ((bucket as u64 - (shift << PRECISION_BITS)) << shift) + (1 << shift >> 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn percentiles_are_exact_for_few_and_close_for_many(
            values in proptest::collection::vec((any::<u64>(), 0..64u32), 1..600),
        ) {
            let mut values: Vec<u64> = values.into_iter().map(|(bits, shift)| bits >> shift).collect();
            let mut durations = Durations::default();
            values.iter().for_each(|ns| durations.add(*ns));
            values.sort();
            let times = durations.times();
            prop_assert_eq!((times.min_ns, times.max_ns), (values[0], values[values.len() - 1]));
            for (percent, found) in [(50, times.p50_ns), (99, times.p99_ns)] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                let allowed = if values.len() <= MAX_EXACT { 0 } else { exact / 128 };
                prop_assert!(found.abs_diff(exact) <= allowed, "{} {}", found, exact);
            }
        }
    }
}
