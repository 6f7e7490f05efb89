//! Span and trace ids.
//!
//! Each record has a *serial*, a number that is unique in its segment. Ids are computed from the
//! serial of the span's first record and a random seed, so the writer and the reader agree on them
//! and no record has to carry one.

use crate::{Sampler, SpanContext};

/// What both ends of one segment derive the same ids and sampling decisions from.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Seed {
    span: u64,
    trace: u64,
    pub(crate) sampler: Sampler,
}

impl Seed {
    pub(crate) const BLANK: Self = Self::new([0; 2], Sampler::DEFAULT);

    /// The first word is made small and not zero, so that no serial wraps it round to the id zero.
    pub(crate) const fn new([span, trace]: [u64; 2], sampler: Sampler) -> Self {
        Self { span: (span >> 2) + 1, trace, sampler }
    }

    /// The first step from a serial to an id. It keeps the distances between serials.
    #[inline(always)]
    pub(crate) fn offset(&self, serial: u64) -> u64 {
        self.span.wrapping_add(serial)
    }

    /// The second step.
    #[inline(always)]
    pub(crate) fn span_id(offset: u64) -> u64 {
        offset.wrapping_mul(ODD)
    }

    /// The context of the span that begins at `serial`, under `parent` or as a new trace.
    #[inline(always)]
    pub fn context(&self, serial: u64, parent: Option<&SpanContext>) -> SpanContext {
        let span = Self::span_id(self.offset(serial));
        match parent {
            Some(parent) => {
                SpanContext { span, remote: false, continues_request: false, ..*parent }
            }
            None => {
                // Samplers read the low half as a random number, so it is mixed well.
                let high = scatter(scatter(self.trace ^ serial));
                let trace = [high, scatter(scatter(span ^ self.trace)).max(1)];
                SpanContext { trace, span, sampled: self.sampler.keeps(trace), ..SpanContext::NONE }
            }
        }
    }

    /// Whether `span` is an id from this segment, whose latest record has about this `serial`. The
    /// chance of a false positive is about `serial + 2^32` in 2^64.
    #[inline(always)]
    pub fn made(&self, span: u64, serial: u64) -> bool {
        const MORE_THAN_A_POOL: u64 = 1 << 32;
        span.wrapping_mul(INVERSE).wrapping_sub(self.span) < serial.saturating_add(MORE_THAN_A_POOL)
    }
}

/// Multiplying by it is a bijection, so distinct serials give distinct ids.
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(ODD.wrapping_mul(INVERSE) == 1);

#[inline(always)]
fn scatter(value: u64) -> u64 {
    let product = value.wrapping_mul(ODD);
    product ^ (product >> 32)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn ids_are_distinct_and_evenly_spread() {
        let [seed, other] = [[7, 9], [1 << 50, 9]].map(|words| Seed::new(words, Sampler::DEFAULT));
        let roots: Vec<_> = (0..100_000).map(|n| seed.context(2 * n, None)).collect();
        assert!(roots.iter().all(|root| seed.made(root.span, 0) && !other.made(root.span, 0)));
        assert_eq!(roots.iter().map(|c| c.span).collect::<HashSet<_>>().len(), roots.len());
        assert_eq!(roots.iter().map(|c| c.trace).collect::<HashSet<_>>().len(), roots.len());
        let lowest_tenth = roots.iter().filter(|c| c.trace[1] < u64::MAX / 10).count();
        assert!((9_500..10_500).contains(&lowest_tenth), "{lowest_tenth}");
    }
}
