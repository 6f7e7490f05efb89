//! Which span was current on a thread, and when.

use std::collections::VecDeque;

use kernspan_probe::SpanContext;

/// What a launch at some time belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Span(SpanContext),
    /// No span was current.
    Nobody,
    /// Markers were lost then, or the time has been forgotten.
    Unknown,
}

/// Holds only stretches that are over, so it can be switched on at any time: the thread's stack
/// knows the present.
#[derive(Default)]
pub(super) struct History {
    /// The end of each stretch, and its owner.
    stretches: VecDeque<(u64, Owner)>,
    known_from: u64,
}

impl History {
    pub fn len(&self) -> usize {
        self.stretches.len()
    }

    #[inline]
    pub fn end_stretch(&mut self, ns: u64, owner: Owner) {
        self.stretches.push_back((ns, owner));
    }

    /// For a change that is not to be remembered.
    #[inline(always)]
    pub fn skip_to(&mut self, ns: u64) {
        self.known_from = ns;
    }

    /// `None` if `ns` lies in the present stretch.
    pub fn owner_at(&self, ns: u64) -> Option<Owner> {
        if ns < self.known_from {
            return Some(Owner::Unknown);
        }
        let index = self.stretches.partition_point(|(end, _)| *end <= ns);
        self.stretches.get(index).map(|(_, owner)| *owner)
    }

    pub fn forget_before(&mut self, ns: u64) {
        let old = self.stretches.partition_point(|(end, _)| *end < ns);
        if let Some((end, _)) = self.stretches.drain(..old).next_back() {
            self.known_from = self.known_from.max(end);
        }
        if self.stretches.capacity() > 4 * self.stretches.len() {
            self.stretches.shrink_to(2 * self.stretches.len());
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
        history.end_stretch(10, span(1));
        history.end_stretch(20, Owner::Nobody);
        history.end_stretch(30, span(2));
        let owners = |history: &History| [4, 5, 10, 29, 30].map(|ns| history.owner_at(ns));
        let (unknown, nobody) = (Some(Owner::Unknown), Some(Owner::Nobody));
        assert_eq!(owners(&history), [unknown, Some(span(1)), nobody, Some(span(2)), None]);
        history.forget_before(25);
        assert_eq!(owners(&history), [unknown, unknown, unknown, Some(span(2)), None]);
    }
}
