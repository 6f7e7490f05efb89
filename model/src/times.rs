//! Which times are possible, judged against the other spans of an input.
//!
//! No date is impossible by itself: a simulator, or a board with no clock, starts in 1970. A time is
//! impossible if it is far from the time at which most spans are.

use std::ops::RangeInclusive;

use kernspan_probe::clock::wall_ns;

use crate::Span;

const YEAR: u64 = 365 * 86_400 * 1_000_000_000;
/// A period is 2^52 ns, or 52 days.
const PERIOD_BITS: u32 = 52;
const PERIODS: usize = 1 << (64 - PERIOD_BITS);
/// From 2000 to 2100: what a clock that has been set shows.
const REAL_DATES: RangeInclusive<u64> = 30 * YEAR..=130 * YEAR;
/// Real dates are believed unless the others outnumber them by this much.
const REAL_DATE_WEIGHT: u64 = 100;

/// Finds the period that most starts and ends are in.
pub struct TimeSurvey {
    counts: Box<[u64; PERIODS]>,
    first: u64,
    last: u64,
}

impl Default for TimeSurvey {
    fn default() -> Self {
        Self { counts: Box::new([0; PERIODS]), first: u64::MAX, last: 0 }
    }
}

impl TimeSurvey {
    /// Counts a span's start and end.
    #[inline]
    pub fn add(&mut self, span: &Span) {
        if span.has_possible_times() {
            self.counts[(span.start >> PERIOD_BITS) as usize] += 1;
            self.counts[(span.end >> PERIOD_BITS) as usize] += 1;
            (self.first, self.last) = (self.first.min(span.start), self.last.max(span.end));
        }
    }

    /// `None` if every span is within the possible times. Those reach from ten years before that
    /// period to a year after it, or up to ten years after it as far as that is not the future.
    pub fn finish(self) -> Option<PossibleTimes> {
        let periods = (0..).map(|index: u64| index << PERIOD_BITS);
        let weight = |time| if REAL_DATES.contains(&time) { REAL_DATE_WEIGHT } else { 1 };
        let weighted = self.counts.iter().zip(periods).map(|(count, at)| (count * weight(at), at));
        let (_, usual) = weighted.max_by_key(|(weight, at)| (*weight, !at))?;
        let after = |years: u64| usual.saturating_add(years * YEAR);
        let latest = wall_ns().saturating_add(YEAR / 12).clamp(after(1), after(10));
        let earliest = usual.saturating_sub(10 * YEAR);
        (self.first < earliest || self.last > latest).then_some(PossibleTimes { earliest, latest })
    }
}

/// The times that the spans of an input can have.
#[derive(Clone, Copy, Debug)]
pub struct PossibleTimes {
    earliest: u64,
    latest: u64,
}

impl PossibleTimes {
    /// Clears the start of a span that is not within them, so that [`Span::has_possible_times`]
    /// tells every analysis to leave it out.
    #[inline]
    pub fn mark(&self, span: &mut Span) {
        if span.start < self.earliest || span.end > self.latest {
            span.start = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which spans stay, of some that start and end so many years after 1970.
    fn possible(years: &[[u64; 2]]) -> Vec<bool> {
        let span = |[start, end]: [u64; 2]| Span {
            start: start * YEAR + 1,
            end: end * YEAR + 2,
            ..Span::default()
        };
        let (mut survey, mut spans) =
            (TimeSurvey::default(), Vec::from_iter(years.iter().map(|it| span(*it))));
        spans.iter().for_each(|span| survey.add(span));
        survey.finish().inspect(|times| spans.iter_mut().for_each(|span| times.mark(span)));
        spans.iter().map(Span::has_possible_times).collect()
    }

    #[test]
    fn a_time_is_impossible_only_when_far_from_the_rest() {
        assert_eq!(possible(&[[0, 0], [0, 0]]), [true, true]);
        assert_eq!(possible(&[[300, 300]]), [true]);
        assert_eq!(possible(&[[50, 50], [53, 53], [47, 47], [50, 50]]), [true; 4]);
        assert_eq!(possible(&[[0, 54]]), [false]);
        assert_eq!(possible(&[[54, 54], [0, 54], [54, 53]]), [true, false, false]);
        assert_eq!(possible(&[[0, 0], [0, 0], [54, 54]]), [false, false, true]);
        assert_eq!(possible(&[[54, 54], [54, 584], [100, 100]]), [true, false, false]);
        let simulated = [vec![[54, 54]], vec![[0, 0]; 101]].concat();
        assert_eq!(possible(&simulated), [vec![false], vec![true; 101]].concat());
    }
}
