//! What a request's spans say of the tokens that a language model made for it.

use crate::intervals::Interval;
use crate::keys;
use crate::span::{Span, Value};

/// One generation, or all of a request's together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    /// The input tokens that had to be computed, and the output tokens.
    pub tokens: [u64; 2],
    /// When the first token came. One that got none waited for it to its end.
    pub first_token: Option<u64>,
    /// The longest time between two tokens.
    pub longest_gap: Option<Interval>,
}

impl Generation {
    /// `None` unless `span` has the attributes of OpenTelemetry's conventions for generative AI.
    #[inline]
    pub fn of(span: &Span) -> Option<Self> {
        span.attribute(keys::GEN_AI_OPERATION)?;
        let [input, output] = keys::TOKEN_COUNTS.map(|key| span.count(key).unwrap_or(0));
        let computed = input.saturating_sub(span.count(keys::CACHED_TOKENS).unwrap_or(0));
        let at = |offset: u64| span.start.saturating_add(offset).min(span.end.max(span.start));
        let seconds = span.attribute(keys::TIME_TO_FIRST_TOKEN).and_then(Value::as_number);
        let never = span.attribute(keys::PREEMPTIONS).map(|_| u64::MAX);
        let gap = span.count(keys::LONGEST_GAP_OFFSET).zip(span.count(keys::LONGEST_GAP));
        Some(Self {
            tokens: [computed.max(input.min(1)), output],
            first_token: seconds.map(|seconds| (seconds * 1e9) as u64).or(never).map(at),
            longest_gap: gap.map(|(offset, ns)| (at(offset), at(offset.saturating_add(ns)))),
        })
    }

    /// Adds another generation of the same request.
    pub(super) fn merge(&mut self, other: &Self) {
        self.tokens = [0, 1].map(|index| self.tokens[index].saturating_add(other.tokens[index]));
        self.first_token = self.first_token.into_iter().chain(other.first_token).min();
        let gaps = self.longest_gap.into_iter().chain(other.longest_gap);
        self.longest_gap = gaps.max_by_key(|(start, end)| (end - start, *start));
    }
}
