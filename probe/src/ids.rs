//! Ids are a function of where a span's first record lies, so no record has to carry one.

use crate::SpanContext;

/// The random numbers of one segment, from which both ends derive the same ids.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Seed(pub(crate) [u64; 2]);

impl Seed {
    /// The first word is made small and not zero, so that no serial wraps it round to the id zero.
    pub(crate) fn new([span, trace]: [u64; 2]) -> Self {
        Self([(span >> 2) + 1, trace])
    }

    /// The context of the span that begins at `serial`, under `parent` or as a new trace.
    #[inline(always)]
    pub fn context(self, serial: u64, parent: Option<&SpanContext>) -> SpanContext {
        let span = self.0[0].wrapping_add(serial).wrapping_mul(ODD);
        match parent {
            Some(parent) => SpanContext { span, ..*parent },
            None => {
                // Samplers read the low half as a random number, so it is mixed well.
                let high = scatter(scatter(self.0[1] ^ serial));
                let low = scatter(scatter(span ^ self.0[1]));
                SpanContext { trace: [high, low.max(1)], span, sampled: true }
            }
        }
    }
}

/// Multiplying by it is a bijection, so distinct serials give distinct ids.
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn scatter(value: u64) -> u64 {
    let product = value.wrapping_mul(ODD);
    product ^ (product >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn ids_are_distinct_and_evenly_spread() {
        let roots: Vec<_> = (0..100_000).map(|n| Seed([7, 9]).context(2 * n, None)).collect();
        assert_eq!(roots.iter().map(|c| c.span).collect::<HashSet<_>>().len(), roots.len());
        assert_eq!(roots.iter().map(|c| c.trace).collect::<HashSet<_>>().len(), roots.len());
        let lowest_tenth = roots.iter().filter(|c| c.trace[1] < u64::MAX / 10).count();
        assert!((9_500..10_500).contains(&lowest_tenth), "{lowest_tenth}");
    }
}
