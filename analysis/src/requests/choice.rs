//! The requests that a page shows, and how their spans are thinned when there are too many.

use std::cmp::Reverse;
use std::sync::Arc;

use kernspan_model::{PackedSpan, ProcessKey, Span, Text, TraceId};

use crate::durations::Durations;
use crate::explain::Explanation;

/// The requests of one name.
#[derive(Debug)]
pub struct Group {
    /// The name of their roots.
    pub name: Text,
    /// The durations of all of them.
    pub durations: Durations,
    /// How many of them are unusual.
    pub unusual: u64,
    /// Those that are shown, the longest first.
    pub requests: Vec<ShownRequest>,
    /// The index of the one that matters most, which is the one that `explain` takes.
    pub first: usize,
    /// The index of the one that is nearest to the median.
    pub typical: usize,
}

/// A request with its spans.
#[derive(Debug)]
pub struct ShownRequest {
    /// Its root.
    pub root: Member,
    /// Until the root ended, or its device work.
    pub duration_ns: u64,
    /// The other spans, by their starts.
    pub members: Vec<Member>,
    /// How many of its shortest spans there was no room for.
    pub left_out: u64,
    /// `None` if there is no other request to compare it with.
    pub explanation: Option<Explanation>,
}

/// A span, and the process that it is from.
#[derive(Debug)]
pub struct Member {
    /// Its process.
    pub process: Arc<ProcessKey>,
    /// The span.
    pub span: Span,
}

/// Keeps the longest spans that fit in `budget`, and gives the others. A parent is seldom shorter
/// than its child.
pub(super) fn keep_longest(
    spans: &mut Vec<(TraceId, PackedSpan)>,
    budget: usize,
    bytes: impl Fn(&(TraceId, PackedSpan)) -> usize,
) -> Vec<(TraceId, PackedSpan)> {
    if spans.iter().map(&bytes).sum::<usize>() <= budget {
        return Vec::new();
    }
    spans.sort_by_cached_key(|(_, span)| Reverse(span.end - span.start));
    let mut total = 0;
    let fitting = spans.iter().take_while(|span| {
        total += bytes(span);
        total <= budget
    });
    let rest = spans.split_off(fitting.count());
    spans.shrink_to_fit();
    rest
}

/// The largest size to which all of `sizes` can be cut, for a sum within `budget`.
pub(super) fn fair_share(mut sizes: Vec<usize>, mut budget: usize) -> usize {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - index);
        if *size > share {
            return share;
        }
        budget -= size;
    }
    usize::MAX
}
