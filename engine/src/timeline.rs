//! Ticks to monotonic nanoseconds, on which the join is done, and those to wall time.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use kernspan_probe::clock::{self, monotonic_ns};

/// The wall offset is kept until it is this far off, so that it seldom changes inside a trace.
const MAX_WALL_DRIFT_NS: u64 = 20_000;
const MAX_WALL_OFFSETS: usize = 4096;
/// Readings that took longer than this were interrupted.
const MAX_READING_NS: u64 = 2_000;

/// Another clock's value, and the monotonic time in the middle of reading it.
#[derive(Clone, Copy)]
struct Reading {
    value: u64,
    ns: u64,
    took_ns: u64,
}

impl Reading {
    fn of(clock: impl Fn() -> u64) -> Self {
        let once = || {
            let (before, value, after) = (monotonic_ns(), clock(), monotonic_ns());
            Self { value, ns: before.midpoint(after), took_ns: after - before }
        };
        (0..3).fold(once(), |best, _| std::cmp::min_by_key(best, once(), |reading| reading.took_ns))
    }

    fn tsc() -> Self {
        Self::of(|| clock::ticks(true))
    }

    fn wall() -> Self {
        Self::of(|| {
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
        })
    }
}

/// A line through two readings of a clock.
#[derive(Clone, Copy)]
pub(crate) struct TickScale {
    ticks: u64,
    ns: u64,
    /// With 32 fractional bits.
    ns_per_tick: i64,
}

impl TickScale {
    const IDENTITY: Self = Self { ticks: 0, ns: 0, ns_per_tick: 1 << 32 };

    fn through(first: Reading, last: Reading) -> Self {
        let ticks = last.value.wrapping_sub(first.value).max(1);
        let ns_per_tick = (u128::from(last.ns - first.ns) << 32) / u128::from(ticks);
        Self { ticks: last.value, ns: last.ns, ns_per_tick: ns_per_tick as i64 }
    }

    #[inline(always)]
    pub fn ns(&self, ticks: u64) -> u64 {
        let since = i128::from(ticks.wrapping_sub(self.ticks) as i64);
        self.ns.wrapping_add(((since * i128::from(self.ns_per_tick)) >> 32) as u64)
    }
}

pub(crate) struct Timeline {
    first_tsc: Reading,
    tsc: TickScale,
    /// From which monotonic time on, which offset gives wall time. Never empty.
    wall_offsets: VecDeque<(u64, u64)>,
}

impl Timeline {
    /// Must come before the first record, so that ticks are interpolated and never extrapolated far.
    pub fn start() -> Self {
        let (first_tsc, wall) = (Reading::tsc(), Reading::wall());
        Self {
            first_tsc,
            tsc: TickScale::through(first_tsc, Reading::tsc()),
            wall_offsets: [(0, wall.value.wrapping_sub(wall.ns))].into(),
        }
    }

    pub fn calibrate(&mut self) {
        self.tsc = TickScale::through(self.first_tsc, Reading::tsc());
        self.follow_wall(Reading::wall());
    }

    fn follow_wall(&mut self, wall: Reading) {
        if wall.took_ns <= MAX_READING_NS
            && self.wall(wall.ns).abs_diff(wall.value) > MAX_WALL_DRIFT_NS
        {
            if self.wall_offsets.len() == MAX_WALL_OFFSETS {
                self.wall_offsets.pop_front();
            }
            self.wall_offsets.push_back((wall.ns, wall.value.wrapping_sub(wall.ns)));
        }
    }

    /// `end_ns`, moved by the wall clock's drift since `start_ns`, so that a long span still ends
    /// after its last child. A step of the clock is too large to pass for drift.
    #[inline]
    pub fn end_with_drift(&self, start_ns: u64, end_ns: u64) -> u64 {
        let by_wall = self.wall(end_ns).wrapping_sub(self.wall(start_ns)).wrapping_add(start_ns);
        let most_drift = end_ns.saturating_sub(start_ns) / 1_000 + 2 * MAX_WALL_DRIFT_NS;
        if by_wall.abs_diff(end_ns) <= most_drift { by_wall } else { end_ns }
    }

    pub fn scale(&self, uses_tsc: bool) -> TickScale {
        if uses_tsc { self.tsc } else { TickScale::IDENTITY }
    }

    /// The wall time of a monotonic time, by the offset that held then.
    #[inline]
    pub fn wall(&self, ns: u64) -> u64 {
        let offset = match self.wall_offsets.back() {
            Some(&(from, offset)) if from <= ns => offset,
            _ => {
                let later = self.wall_offsets.partition_point(|(from, _)| *from <= ns);
                self.wall_offsets[later.saturating_sub(1)].1
            }
        };
        ns.wrapping_add(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(value: u64, ns: u64) -> Reading {
        Reading { value, ns, took_ns: 40 }
    }

    #[test]
    fn ticks_map_onto_the_line_through_two_readings() {
        let scale = TickScale::through(reading(1_000, 500), reading(5_000, 1_500));
        assert_eq!([1_000, 3_000, 9_000].map(|ticks| scale.ns(ticks)), [500, 1_000, 2_500]);
    }

    #[test]
    fn a_span_follows_the_wall_clocks_drift_but_not_its_steps() {
        let mut timeline = Timeline::start();
        timeline.wall_offsets =
            [(0, 0), (1_000_000_000, 600_000), (2_000_000_000, 5_000_000_000)].into();
        let ends =
            [1_500_000_000, 2_500_000_000].map(|end_ns| timeline.end_with_drift(100, end_ns));
        assert_eq!(ends, [1_500_600_000, 2_500_000_000]);
    }

    #[test]
    fn a_step_of_the_wall_clock_moves_only_later_times() {
        let mut timeline = Timeline::start();
        timeline.wall_offsets = [(0, 1_000_000)].into();
        timeline.follow_wall(reading(1_000_105, 100));
        timeline.follow_wall(reading(9_000_200, 200));
        assert_eq!([150, 250].map(|ns| timeline.wall(ns)), [1_000_150, 9_000_250]);
    }
}
