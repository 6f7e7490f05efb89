//! Ticks to monotonic nanoseconds, on which the join is done, and those to wall time.

use std::collections::VecDeque;

use kernspan_probe::clock::{self, monotonic_ns};

/// The wall offset is kept until it is this far off, so that it seldom changes inside a trace.
const MAX_WALL_DRIFT_NS: u64 = 20_000;
const MAX_WALL_OFFSETS: usize = 4096;
/// A TSC that is further than this from its line has jumped.
const MAX_TSC_ERROR_NS: u64 = 200_000;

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
        Self::of(clock::wall_ns)
    }
}

/// A line through two readings of a clock.
#[derive(Clone, Copy)]
pub(crate) struct TickScale {
    ticks: u64,
    ns: u64,
    /// With 32 fractional bits.
    ns_per_tick: i64,
    latest_ns: u64,
}

impl TickScale {
    const IDENTITY: Self = Self { ticks: 0, ns: 0, ns_per_tick: 1 << 32, latest_ns: u64::MAX };

    fn through(first: Reading, last: Reading) -> Self {
        let ticks = last.value.wrapping_sub(first.value).max(1);
        let ns_per_tick = (u128::from(last.ns - first.ns) << 32) / u128::from(ticks);
        Self { ticks: last.value, ns: last.ns, ns_per_tick: ns_per_tick as i64, ..Self::IDENTITY }
    }

    /// For records that were written by `ns`. A thread's time never goes back, so one time in the
    /// future, from a clock that has jumped, would else hold all that follow it.
    pub fn until(self, ns: u64) -> Self {
        Self { latest_ns: ns, ..self }
    }

    #[inline(always)]
    pub fn ns(&self, ticks: u64) -> u64 {
        let since = i128::from(ticks.wrapping_sub(self.ticks) as i64);
        self.ns
            .wrapping_add(((since * i128::from(self.ns_per_tick)) >> 32) as u64)
            .min(self.latest_ns)
    }
}

pub(crate) struct Timeline {
    /// The ends of the line.
    first_tsc: Reading,
    last_tsc: Reading,
    tsc: TickScale,
    /// From which monotonic time on, which offset gives wall time. Never empty.
    wall_offsets: VecDeque<(u64, u64)>,
}

impl Timeline {
    /// Must come before the first record, so that ticks are interpolated and never extrapolated far.
    pub fn start() -> Self {
        let (first_tsc, wall, last_tsc) = (Reading::tsc(), Reading::wall(), Reading::tsc());
        Self {
            first_tsc,
            last_tsc,
            tsc: TickScale::through(first_tsc, last_tsc),
            wall_offsets: [(0, wall.value.wrapping_sub(wall.ns))].into(),
        }
    }

    /// False if the TSC has jumped, or changed its rate, since the last time.
    pub fn calibrate(&mut self) -> bool {
        self.follow_wall(Reading::wall());
        self.follow_tsc(Reading::tsc())
    }

    fn follow_tsc(&mut self, now: Reading) -> bool {
        let (first, last) = (self.first_tsc, std::mem::replace(&mut self.last_tsc, now));
        // The readings are uncertain, and so is the slope between them.
        let ends_ns = first.took_ns + last.took_ns + 100;
        let reach = 2 + (now.ns - last.ns) / (last.ns - first.ns).max(1);
        let allowed = ends_ns.saturating_mul(reach).saturating_add(now.took_ns + MAX_TSC_ERROR_NS);
        let is_on_line = self.tsc.ns(now.value).abs_diff(now.ns) <= allowed;
        if is_on_line {
            self.tsc = TickScale::through(first, now);
        } else {
            // A line across the jump would have the wrong slope for good.
            self.first_tsc = now;
            self.tsc = TickScale { ticks: now.value, ns: now.ns, ..self.tsc };
        }
        is_on_line
    }

    fn follow_wall(&mut self, wall: Reading) {
        if self.wall(wall.ns).abs_diff(wall.value) > MAX_WALL_DRIFT_NS + wall.took_ns {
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
    fn a_tsc_that_jumps_or_changes_its_rate_is_followed_from_then_on() {
        const MS: u64 = 1_000_000;
        for (offset, ticks_per_ns) in [(1 << 50, 2), (-(1 << 39), 2), (0, 4)] {
            let mut timeline = Timeline::start();
            let before = |ns| reading((1 << 40) + 2 * ns, ns);
            (timeline.first_tsc, timeline.last_tsc) = (before(0), before(MS));
            timeline.tsc = TickScale::through(before(0), before(MS));
            assert!(timeline.follow_tsc(before(1_000 * MS)));
            let after = |ns: u64| {
                let ticks = before(1_000 * MS).value + ticks_per_ns * (ns - 1_000 * MS);
                reading(ticks.wrapping_add_signed(offset), ns)
            };
            let on_line = [1_020, 1_040, 1_060].map(|ms| timeline.follow_tsc(after(ms * MS)));
            assert_eq!(on_line, [false, true, true]);
            let scale = timeline.scale(true).until(1_060 * MS);
            assert_eq!(scale.ns(after(1_050 * MS).value), 1_050 * MS);
            assert!(scale.ns(before(999 * MS).value) <= 1_060 * MS);
        }
    }

    #[test]
    fn a_clock_that_is_slow_to_read_is_followed_too() {
        let mut timeline = Timeline::start();
        timeline.wall_offsets = [(0, 0)].into();
        let slow = |value, ns| Reading { took_ns: 30_000, ..reading(value, ns) };
        timeline.follow_wall(slow(40_100, 100));
        timeline.follow_wall(slow(9_000_200, 200));
        assert_eq!([150, 250].map(|ns| timeline.wall(ns)), [150, 9_000_250]);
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
