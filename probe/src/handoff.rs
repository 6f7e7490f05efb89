//! Hand-offs: finding the parent of an inference that a runtime, such as OpenVINO, starts on a
//! thread of its own, where no context is propagated.
//!
//! Before it submits the work, the caller registers its span as an *offer*. Each inference *claims*
//! an offer as it begins. The match is made in the probe, so that the inference has its request's
//! trace id and sampling flag from its first record on.

use std::sync::atomic::Ordering::{Acquire, Release};

pub use crate::offers::{Certainty, MAX_CANDIDATES, Match};
use crate::{SpanContext, process};

/// An offer, which is closed when dropped.
#[derive(Debug)]
pub struct Offer(u64);

impl Offer {
    /// Offers `span` to the next inference. `caller` is the current span, if there is one.
    pub fn new(span: Option<SpanContext>, caller: Option<SpanContext>) -> Self {
        let caller = caller.map_or(0, |caller| caller.span);
        Self((process::owner().offer)(span.unwrap_or_default(), caller, false))
    }

    /// Offers `span` to every inference that has no other offer, for a call that starts many.
    pub fn standing(span: Option<SpanContext>) -> Self {
        Self((process::owner().offer)(span.unwrap_or_default(), 0, true))
    }

    /// Says that no inference will come of it.
    pub fn withdraw(&self) {
        (process::owner().close_offer)(self.0, true);
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        (process::owner().close_offer)(self.0, false);
    }
}

/// Finds the offer of an inference that begins now, on a thread where `current` is.
pub fn claim(current: Option<SpanContext>) -> Option<Match> {
    let owner = process::owner();
    let current = current.map_or(0, |current| current.span);
    (owner.has_offers.load(Acquire)).then(|| (owner.claim_offer)(current))
}

/// Notes that an inference has done its work, before its caller hears of that.
pub fn finish() {
    process::owner().inferences_finished.fetch_add(1, Release);
}
