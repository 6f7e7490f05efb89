//! Silences: the times in which a thread wrote no marker.
//!
//! A thread that is stalled writes none. So each stall lies within one silence, which tells exactly
//! whose it is.

use std::hash::BuildHasher;

use kernspan_model::Span;
use kernspan_model::intervals::Interval;
use kernspan_probe::SpanContext;
use rustc_hash::FxBuildHasher;

/// A shorter time between two markers is no silence.
pub(super) const SILENCE_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Silence {
    pub time: Interval,
    /// `None` outside all spans.
    pub place: Option<Place>,
    /// Whether it, or a span around it, was much longer than usual. The thread does not know that.
    pub is_overdue: bool,
}

/// Where in a trace a thread is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// The current span.
    pub span: SpanContext,
    /// The outermost one of its trace on that thread.
    pub root: SpanContext,
    /// The current one's [`name_key`], if the thread began it.
    pub name: Option<u64>,
}

/// Stands for all spans of one name.
pub(super) fn name_key(span: &Span) -> u64 {
    FxBuildHasher.hash_one((&*span.name, span.scope.len()))
}
