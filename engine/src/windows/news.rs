//! What the assembly of one process tells the choice of windows. Times are monotonic.

use kernspan_model::intervals::Interval;
use kernspan_model::{Span, Text, TraceId, keys};

/// A timed step.
pub(crate) struct Timing {
    pub name: Text,
    pub trace: TraceId,
    pub thread: u32,
    /// When it was launched, and when it ran.
    pub host: Interval,
    pub device: Interval,
    /// Whether all its kernels have records.
    pub is_in_window: bool,
}

/// A kernel, copy or fill in a window.
pub(crate) struct Kernel {
    pub name: Text,
    pub thread: u32,
    pub launch_ns: u64,
    pub ns: u64,
}

/// Batch steps of one size class take about as long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SizeClass {
    has_prefill: bool,
    /// Four for each doubling of the tokens.
    level: u8,
}

impl SizeClass {
    pub fn new(tokens: u64, has_prefill: bool) -> Self {
        Self { has_prefill, level: (4.0 * (tokens as f64 + 1.0).log2()) as u8 }
    }

    pub fn of(step: &Span) -> Option<Self> {
        Some(Self::new(step.count(keys::BATCH_TOKENS)?, step.count(keys::PREFILL_TOKENS) > Some(0)))
    }

    pub fn distance(self, other: Self) -> (bool, u8) {
        (self.has_prefill != other.has_prefill, self.level.abs_diff(other.level))
    }
}

#[derive(Default)]
pub(crate) struct News {
    pub steps: Vec<Timing>,
    pub kernels: Vec<Kernel>,
    /// Of the batch steps that have ended. Their device work may be another process's.
    pub sizes: Vec<(TraceId, SizeClass)>,
}
