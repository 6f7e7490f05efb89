//! A thread's history: which span was current on it, and when. Device work is reported late, and
//! its parent is looked up here by the time of its launch.

use std::cell::Cell;
use std::collections::VecDeque;

use kernspan_probe::SpanContext;

/// The span that was current at some time, and so owns what was launched then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Span(SpanContext),
    /// No span was current.
    Nobody,
    /// Markers were dropped then, or that part of the history has been evicted.
    Unknown,
}

impl Owner {
    pub fn span(self) -> Option<SpanContext> {
        if let Self::Span(span) = self { Some(span) } else { None }
    }
}

/// Holds only intervals that are over, so it can be switched on at any time: the thread's stack
/// knows the present.
#[derive(Default)]
pub(super) struct History {
    /// The end of each interval, and its owner.
    intervals: VecDeque<(u64, Owner)>,
    known_from: u64,
    /// The index that was found last. Launches come nearly in order.
    hint: Cell<usize>,
}

impl History {
    pub fn len(&self) -> usize {
        self.intervals.len()
    }

    #[inline]
    pub fn end_interval(&mut self, ns: u64, owner: Owner) {
        self.intervals.push_back((ns, owner));
    }

    /// For a change that is not to be remembered.
    #[inline(always)]
    pub fn skip_to(&mut self, ns: u64) {
        self.known_from = ns;
    }

    /// `None` if `ns` lies in the present interval.
    pub fn owner_at(&self, ns: u64) -> Option<Owner> {
        if ns < self.known_from {
            return Some(Owner::Unknown);
        }
        let is_over = |index: usize| self.intervals.get(index).is_some_and(|(end, _)| *end <= ns);
        let holds = |index: &usize| !is_over(*index) && (*index == 0 || is_over(index - 1));
        let near = (self.hint.get()..).take(3).find(holds);
        let index = near.unwrap_or_else(|| self.intervals.partition_point(|(end, _)| *end <= ns));
        self.hint.set(index);
        self.intervals.get(index).map(|(_, owner)| *owner)
    }

    /// The first span that became current in that time, if that is over.
    pub fn first_span(&self, (start, end): (u64, u64)) -> Option<SpanContext> {
        let first = self.intervals.partition_point(|(until, _)| *until <= start);
        let pairs = self.intervals.range(first..).zip(self.intervals.range(first..).skip(1));
        pairs.take_while(|((since, _), _)| *since <= end).find_map(|(_, (_, owner))| owner.span())
    }

    pub fn evict_before(&mut self, ns: u64) {
        let old = self.intervals.partition_point(|(end, _)| *end < ns);
        if let Some((end, _)) = self.intervals.drain(..old).next_back() {
            self.known_from = self.known_from.max(end);
        }
        if self.intervals.capacity() > 4 * self.intervals.len() {
            self.intervals.shrink_to(2 * self.intervals.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_time_is_unknown_and_never_another_span() {
        let span = |id| Owner::Span(SpanContext::new(1, id, true));
        let mut history = History::default();
        history.skip_to(5);
        history.end_interval(10, span(1));
        history.end_interval(20, Owner::Nobody);
        history.end_interval(30, span(2));
        let owners = |history: &History| [4, 5, 10, 29, 30].map(|ns| history.owner_at(ns));
        let (unknown, nobody) = (Some(Owner::Unknown), Some(Owner::Nobody));
        assert_eq!(owners(&history), [unknown, Some(span(1)), nobody, Some(span(2)), None]);
        history.evict_before(25);
        assert_eq!(owners(&history), [unknown, unknown, unknown, Some(span(2)), None]);
    }
}
