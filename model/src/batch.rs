//! What a batch step and its stand-ins say of each other.
//!
//! A step serves many requests, so it is a trace of its own. Each request's trace gets a *stand-in*: a
//! span that links to the step. The steps of a language model's server also *count tokens*, and their
//! stand-ins then say how much of the time went to the prefill of another request, a *batch mate*.

use kernspan_probe::SpanContext;

use crate::intervals::Interval;
use crate::keys::{self, CULPRIT_LINK, STEP_LINK};
use crate::span::{Link, Span, Value};

/// The links and the attributes of a stand-in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StandIn {
    /// Its step, or one of them.
    pub step: SpanContext,
    /// How many steps in a row it stands for.
    pub steps: u64,
    /// How many members they had on average. It is zero unless they count tokens.
    pub members: u64,
    /// How many of the request's tokens they computed.
    pub tokens: u64,
    /// What other requests' prefills added to them.
    pub mate: Option<Mate>,
}

/// The time that prefills of other requests added to some steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mate {
    /// The request with the largest part in it.
    pub request: SpanContext,
    /// The size of that request's prefill.
    pub tokens: u64,
    /// The time, of all of them together.
    pub ns: u64,
}

impl StandIn {
    /// `None` if `span` is no stand-in. Links are told apart by their order, as Jaeger keeps no more.
    pub fn read(span: &Span) -> Option<Self> {
        let step = span.links.first().filter(|_| span.scope == keys::BATCH_SCOPE)?.context;
        let count = |key| span.count(key).unwrap_or(0);
        let mate = span.links.get(1).map(|link| Mate {
            request: link.context,
            tokens: count(keys::MATE_TOKENS),
            ns: count(keys::MATE_NS),
        });
        let (members, tokens) = (count(keys::BATCH_MEMBERS), count(keys::BATCH_TOKENS));
        Some(Self { step, steps: count(keys::BATCH_STEPS).max(1), members, tokens, mate })
    }

    /// Whether its steps count tokens.
    pub fn counts_tokens(&self) -> bool {
        self.members > 0
    }

    fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let (mate_ns, mate_tokens) = self.mate.map_or((0, 0), |mate| (mate.ns, mate.tokens));
        let counts = [
            (keys::BATCH_STEPS, if self.steps > 1 { self.steps } else { 0 }),
            (keys::BATCH_MEMBERS, self.members),
            (keys::BATCH_TOKENS, self.tokens),
            (keys::MATE_NS, mate_ns),
            (keys::MATE_TOKENS, mate_tokens),
        ];
        counts.into_iter().filter(|(_, count)| *count > 0)
    }

    /// Whether `span`, which it was read from, has no other links or attributes.
    pub fn is_all_of(&self, span: &Span) -> bool {
        span.links.len() <= 2 && span.attributes.len() == self.counts().count()
    }

    /// Replaces the links and the attributes of `span`.
    pub fn write_on(&self, span: &mut Span) {
        span.links.clear();
        span.links.push(Link::because(STEP_LINK, self.step));
        span.links.extend(self.mate.map(|mate| Link::because(CULPRIT_LINK, mate.request)));
        span.attributes.clear();
        span.attributes.extend(self.counts().map(|(key, count)| (key.into(), count.into())));
    }
}

/// The *turn* of a step: the part of its time in which the server worked on it and on no other step.
/// That is all of it, unless the server launches a step before the previous one has ended.
pub fn turn(step: &Span) -> Interval {
    let end = step.end.max(step.start);
    let Some(Value::List(offsets)) = step.attribute(keys::BATCH_TURN) else {
        return (step.start, end);
    };
    let at = |index: usize| {
        let offset = offsets.get(index).and_then(Value::as_int).unwrap_or(0).max(0);
        step.start.saturating_add(offset as u64).min(end)
    };
    (at(0), at(1).max(at(0)))
}
