//! One request's spans, and how they are thinned when there are too many.

use std::sync::Arc;

use kernspan_model::Span;

use kernspan_model::ProcessKey;

/// A span, and the process that it is from.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its process.
    pub process: Arc<ProcessKey>,
    /// The span, which the choices that are made on the way share.
    pub span: Arc<Span>,
    /// About how much memory it holds.
    pub(super) bytes: usize,
}

impl Member {
    pub(super) fn new(process: &Arc<ProcessKey>, span: &Span) -> Self {
        Self { process: Arc::clone(process), span: Arc::new(span.clone()), bytes: span.bytes() }
    }
}

/// Spans of one trace.
#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    pub list: Vec<Member>,
    pub bytes: usize,
    pub left_out: u64,
}

impl Members {
    pub fn push(&mut self, member: Member) {
        self.bytes += member.bytes;
        self.list.push(member);
    }

    /// Keeps the longest spans that fit in `bytes`. A parent is seldom shorter than its child.
    pub fn thin(&mut self, bytes: usize) {
        if self.bytes <= bytes {
            return;
        }
        self.list.sort_by_cached_key(|member| std::cmp::Reverse(member.span.duration()));
        let before = self.list.len();
        self.bytes = 0;
        self.list.retain(|member| {
            let fits = self.bytes + member.bytes <= bytes;
            self.bytes += if fits { member.bytes } else { 0 };
            fits
        });
        self.list.shrink_to_fit();
        self.left_out += (before - self.list.len()) as u64;
    }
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

/// An outermost span, and all beneath it.
#[derive(Debug)]
pub struct Request {
    /// The outermost span.
    pub root: Member,
    /// The others, by their starts.
    pub members: Vec<Member>,
    /// How many of its shortest spans there was no room for.
    pub left_out: u64,
}
