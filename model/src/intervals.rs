//! Intervals of time, and their unions.

/// A start and an end.
pub type Interval = (u64, u64);

/// The union of intervals that come in any order, in bounded memory.
///
/// To bound its memory, old intervals are folded: only their total length is kept. An interval that
/// arrives after its time was folded is late. It is assumed to have filled gaps, so it counts in
/// full until no gap is left. Dropping it would show a busy device as idle.
#[derive(Clone, Default)]
pub struct IntervalUnion {
    recent: Vec<Interval>,
    /// The length of what has been folded, all of which lies between `first` and `floor`.
    folded: u64,
    first: u64,
    floor: u64,
}

impl IntervalUnion {
    /// How many intervals it holds.
    #[expect(clippy::len_without_is_empty, reason = "it is only asked to bound the memory")]
    pub fn len(&self) -> usize {
        self.recent.len()
    }

    /// Forgets all, but keeps its memory.
    pub fn clear(&mut self) {
        self.recent.clear();
        (self.folded, self.first, self.floor) = (0, 0, 0);
    }

    /// False if some of the interval came too late to be compared with the others.
    #[inline]
    pub fn add(&mut self, (start, end): Interval) -> bool {
        let is_in_time = start >= self.floor;
        if !is_in_time {
            self.first = self.first.min(start);
            let length = overlap((start, end), (0, self.floor));
            self.folded = self.folded.saturating_add(length).min(self.floor - self.first);
        }
        if end >= self.floor {
            self.recent.push((start.max(self.floor), end));
        }
        is_in_time
    }

    /// What has not been folded: in order, and apart.
    pub fn merged(&mut self) -> &[Interval] {
        merge(&mut self.recent);
        &self.recent
    }

    /// Keeps only the length of all but the latest `keep` intervals.
    pub fn fold(&mut self, keep: usize) {
        let old = self.merged().len().saturating_sub(keep);
        if let Some((_, end)) = self.recent[..old].last() {
            self.first = if self.floor == 0 { self.recent[0].0 } else { self.first };
            self.floor = self.recent.get(old).map_or(*end, |(start, _)| *start);
        }
        let length: u64 = self.recent.drain(..old).map(|(start, end)| end - start).sum();
        self.folded = self.folded.saturating_add(length);
        self.recent.shrink_to(2 * keep);
    }

    /// How much of `bounds` is covered.
    pub fn within(&mut self, bounds: Interval) -> u64 {
        let recent: u64 = self.merged().iter().map(|interval| overlap(*interval, bounds)).sum();
        recent + self.folded.min(overlap((self.first, self.floor), bounds))
    }
}

/// A fixed union of intervals, to look others up in.
#[derive(Default)]
pub struct IntervalSet(Vec<Interval>);

impl IntervalSet {
    /// They may come in any order, and overlap.
    pub fn new(intervals: impl IntoIterator<Item = Interval>) -> Self {
        let mut intervals = Vec::from_iter(intervals);
        merge(&mut intervals);
        Self(intervals)
    }

    /// Whether the interval shares a moment with it, if only an end.
    #[inline]
    pub fn touches(&self, (start, end): Interval) -> bool {
        let first = self.0.partition_point(|own| own.1 < start);
        self.0.get(first).is_some_and(|own| own.0 <= end)
    }
}

/// Puts them in order, and joins those that meet.
pub fn merge(intervals: &mut Vec<Interval>) {
    // The stable sort is linear on the few sorted runs that streams and threads give.
    intervals.sort_by_key(|(start, _)| *start);
    intervals.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
}

/// Zero if it ends before it starts.
#[inline]
pub fn length((start, end): Interval) -> u64 {
    end.saturating_sub(start)
}

/// The length of the time that two intervals share.
#[inline]
pub fn overlap(a: Interval, b: Interval) -> u64 {
    a.1.min(b.1).saturating_sub(a.0.max(b.0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn late_intervals_fill_the_gaps_and_no_more() {
        let mut union = IntervalUnion::default();
        (1..=4).for_each(|n| _ = union.add((n * 100, n * 100 + 10)));
        union.fold(1);
        assert!(!union.add((120, 150)));
        assert_eq!(union.within((0, u64::MAX)), 4 * 10 + 30);
        (0..5).for_each(|_| _ = union.add((110, 390)));
        assert_eq!(union.within((0, u64::MAX)), 410 - 100, "the time from first to last");
        union.add((50, 420));
        assert_eq!(union.within((0, u64::MAX)), 420 - 50);
    }

    proptest! {
        #[test]
        fn it_is_the_union_also_when_folded_in_time(
            mut parts in proptest::collection::vec((0..200u64, 0..20u64), 0..40),
            keep in 1..5usize,
        ) {
            let is_covered = |at: &u64| parts.iter().any(|(start, len)| (*start..start + len).contains(at));
            let (all, middle) = ((0..300).filter(is_covered).count(), (50..150).filter(is_covered).count());
            let mut shuffled = IntervalUnion::default();
            parts.iter().for_each(|(start, len)| _ = shuffled.add((*start, start + len)));
            prop_assert_eq!(shuffled.within((50, 150)), middle as u64);

            parts.sort();
            let mut folded = IntervalUnion::default();
            for (start, len) in parts {
                prop_assert!(folded.add((start, start + len)));
                folded.fold(keep);
            }
            prop_assert_eq!(folded.within((0, 300)), all as u64);
        }
    }
}
