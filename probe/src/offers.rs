//! The open offers of a process, and the rules that match an inference to one. See
//! [`handoff`](crate::handoff).

use std::collections::VecDeque;

use crate::SpanContext;

/// How many candidates an inference links at most: the oldest, which are first in any queue.
pub const MAX_CANDIDATES: usize = 16;

/// How sure a [`Match`] is.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Certainty {
    /// Nothing was on offer.
    #[default]
    NoOffer,
    /// The inference runs where the offer was made.
    SameThread,
    /// No other offer can be meant.
    Inferred,
    /// It is one of the candidates, if any.
    Ambiguous,
}

/// What an inference finds on offer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Match {
    /// How sure it is.
    pub certainty: Certainty,
    /// The spans. The rest, and offers that had none, are [`SpanContext::NONE`].
    pub candidates: [SpanContext; MAX_CANDIDATES],
}

/// How long a closed offer waits for its inference.
const TIMEOUT_NS: u64 = 5_000_000_000;
const MAX_OFFERS: usize = 4096;

struct Entry {
    ticket: u64,
    span: SpanContext,
    thread: usize,
    caller: u64,
    /// Once it has been one of several candidates: how many inferences had finished by then.
    ambiguous_since: Option<u32>,
    closed_ns: Option<u64>,
}

pub(crate) struct Offers {
    entries: VecDeque<Entry>,
    /// The tickets and spans of offers that hold for any number of inferences.
    standing: Vec<(u64, SpanContext)>,
    last_ticket: u64,
    /// How many inferences have claimed one of the ambiguous offers, though it is not known which.
    served: usize,
}

impl Offers {
    pub const fn new() -> Self {
        Self { entries: VecDeque::new(), standing: Vec::new(), last_ticket: 0, served: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.standing.is_empty()
    }

    /// Whether another offer evicts the oldest.
    pub fn is_full(&self) -> bool {
        self.entries.len() == MAX_OFFERS
    }

    pub fn clear(&mut self) {
        *self = Self { last_ticket: self.last_ticket, ..Self::new() };
    }

    /// For every inference that has no other offer, until it is closed.
    pub fn offer_to_all(&mut self, span: SpanContext) -> u64 {
        self.last_ticket += 1;
        self.standing.push((self.last_ticket, span));
        self.last_ticket
    }

    pub fn offer(&mut self, span: SpanContext, thread: usize, caller: u64) -> u64 {
        if self.is_full() {
            self.remove(0);
        }
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        let entry = Entry { ticket, span, thread, caller, ambiguous_since: None, closed_ns: None };
        self.entries.push_back(entry);
        ticket
    }

    /// An offer that is closed before any inference has finished covered only the submission, so it
    /// stays claimable until its timeout.
    pub fn close(&mut self, ticket: u64, withdrawn: bool, finished: u32, now_ns: u64) {
        let Ok(index) = self.entries.binary_search_by_key(&ticket, |entry| entry.ticket) else {
            return self.standing.retain(|(standing, _)| *standing != ticket);
        };
        if withdrawn || self.entries[index].ambiguous_since.is_some_and(|then| then != finished) {
            self.remove(index);
        } else {
            self.entries[index].closed_ns = Some(now_ns);
        }
    }

    fn remove(&mut self, index: usize) -> Option<Entry> {
        let entry = self.entries.remove(index)?;
        self.served = self.served.saturating_sub(entry.ambiguous_since.is_some().into());
        Some(entry)
    }

    /// Whether it makes no difference which one an inference takes: one request may submit several.
    fn are_all_alike(&self) -> bool {
        let is_like_first = |entry: &Entry| entry.span.valid() == Some(self.entries[0].span);
        self.entries.iter().all(|entry| entry.ambiguous_since.is_none())
            && self.entries.iter().skip(1).all(is_like_first)
    }

    pub fn claim(&mut self, thread: usize, current: u64, finished: u32, now_ns: u64) -> Match {
        let is_stale = |entry: &Entry| {
            entry.closed_ns.is_some_and(|ns| now_ns.saturating_sub(ns) > TIMEOUT_NS)
        };
        while let Some(index) = self.entries.iter().position(is_stale) {
            self.remove(index);
        }
        let is_own = |entry: &Entry| {
            entry.thread == thread
                && entry.closed_ns.is_none()
                && (entry.caller == current || entry.span.span == current)
        };
        let mut found = Match::default();
        let sure = match self.entries.iter().rposition(is_own) {
            Some(index) if current != 0 => Some((index, Certainty::SameThread)),
            // It has a parent already, so it is nobody else's.
            _ if current != 0 => return found,
            _ if self.entries.is_empty() => return self.claim_standing(),
            _ if self.are_all_alike() => Some((0, Certainty::Inferred)),
            _ => None,
        };
        if let Some((index, certainty)) = sure {
            found.certainty = certainty;
            found.candidates[0] = self.remove(index).map(|entry| entry.span).unwrap_or_default();
            return found;
        }
        found.certainty = Certainty::Ambiguous;
        for (candidate, entry) in found.candidates.iter_mut().zip(&self.entries) {
            *candidate = entry.span;
        }
        for entry in &mut self.entries {
            entry.ambiguous_since.get_or_insert(finished);
        }
        self.served += 1;
        if self.served >= self.entries.len() {
            self.entries.clear();
            self.served = 0;
        }
        found
    }

    fn claim_standing(&self) -> Match {
        let certainty = match self.standing.len() {
            0 => Certainty::NoOffer,
            1 => Certainty::Inferred,
            _ => Certainty::Ambiguous,
        };
        let span = |index| self.standing.get(index).map_or(SpanContext::NONE, |it: &(_, _)| it.1);
        Match { certainty, candidates: std::array::from_fn(span) }
    }
}

#[cfg(test)]
mod tests {
    use super::Certainty::*;
    use super::*;

    const STREAM: usize = 99;

    fn offer(offers: &mut Offers, span: u64) -> u64 {
        offers.offer(SpanContext::new(1, span, true), span as usize, 100 + span)
    }

    fn spans(found: Match) -> (Certainty, Vec<u64>) {
        let spans = found.candidates.iter().map(|candidate| candidate.span);
        (found.certainty, spans.filter(|span| *span != 0).collect())
    }

    #[test]
    fn offers_that_overlap_are_sure_if_each_is_claimed_before_the_next() {
        let mut offers = Offers::new();
        for span in 1..4 {
            offer(&mut offers, span);
            assert_eq!(spans(offers.claim(STREAM, 0, 0, 0)), (Inferred, vec![span]));
        }
        assert_eq!(offers.claim(STREAM, 0, 0, 0).certainty, NoOffer);
    }

    #[test]
    fn doubt_lasts_until_each_doubted_offer_has_had_an_inference() {
        let mut offers = Offers::new();
        let tickets = [1, 2].map(|span| offer(&mut offers, span));
        assert_eq!(spans(offers.claim(STREAM, 0, 0, 0)), (Ambiguous, vec![1, 2]));
        // Both were only around the submission.
        tickets.into_iter().for_each(|ticket| offers.close(ticket, false, 0, 0));
        let third = offer(&mut offers, 3);
        assert_eq!(spans(offers.claim(STREAM, 0, 1, 0)), (Ambiguous, vec![1, 2, 3]));
        assert_eq!(spans(offers.claim(STREAM, 0, 2, 0)), (Ambiguous, vec![1, 2, 3]));
        offers.close(third, false, 3, 0);
        offer(&mut offers, 4);
        assert_eq!(spans(offers.claim(STREAM, 0, 3, 0)), (Inferred, vec![4]));
    }

    #[test]
    fn a_standing_offer_takes_every_inference_that_has_no_other() {
        let mut offers = Offers::new();
        let first = offers.offer_to_all(SpanContext::new(1, 7, true));
        offer(&mut offers, 1);
        for span in [1, 7, 7] {
            assert_eq!(spans(offers.claim(STREAM, 0, 0, 0)), (Inferred, vec![span]));
        }
        offers.offer_to_all(SpanContext::new(1, 8, true));
        assert_eq!(spans(offers.claim(STREAM, 0, 0, 0)), (Ambiguous, vec![7, 8]));
        offers.close(first, false, 0, 0);
        assert_eq!(spans(offers.claim(STREAM, 0, 0, 0)), (Inferred, vec![8]));
    }

    #[test]
    fn an_offer_that_got_its_result_is_no_candidate() {
        let mut offers = Offers::new();
        let [first, ..] = [1, 2, 3].map(|span| offer(&mut offers, span));
        offers.claim(STREAM, 0, 0, 0);
        offers.close(first, false, 1, 0);
        assert_eq!(spans(offers.claim(STREAM, 0, 1, 0)), (Ambiguous, vec![2, 3]));
    }

    #[test]
    fn withdrawn_stale_and_other_callers_offers_are_not_claimed() {
        let mut offers = Offers::new();
        let [first, second, _] = [1, 2, 3].map(|span| offer(&mut offers, span));
        offers.close(first, true, 0, 0);
        offers.close(second, false, 0, 0);
        assert_eq!(offers.claim(7, 107, 0, 0).certainty, NoOffer);
        assert_eq!(spans(offers.claim(3, 103, 0, 0)), (SameThread, vec![3]));
        assert_eq!(offers.claim(STREAM, 0, 0, TIMEOUT_NS + 1).certainty, NoOffer);
    }
}
