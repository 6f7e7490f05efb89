//! ITT's ids, and the spans that they stand for.

use kernspan_probe::writer::{self, Selector};
use kernspan_probe::{ContextCache, SpanContext};

/// `__itt_id`
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Id([u64; 3]);

/// The spans of ids. A parent may be on another thread, and may have ended.
static SPANS: ContextCache = ContextCache::new();

#[inline(always)]
pub(super) fn mix(key: u64, part: u64) -> u64 {
    (key ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

impl Id {
    pub const NULL: Self = Self([0; 3]);

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0[0] | self.0[1] | self.0[2] == 0
    }

    /// Zero for the null id.
    #[inline(always)]
    pub fn key(self) -> u64 {
        if self.is_null() { 0 } else { self.0.into_iter().fold(0, mix) }
    }

    pub fn span(self) -> Option<SpanContext> {
        let key = Some(self.key()).filter(|key| *key != 0)?;
        writer::context_of(Selector::Itt(key)).or_else(|| SPANS.get(key))
    }

    pub fn map_to(self, span: Option<SpanContext>) {
        if !self.is_null() {
            SPANS.set(self.key(), span);
        }
    }
}
