//! A run of spans that differ only in their ids, names and times, as a request's operators do. It
//! takes a fraction of their memory, and a stage can decide on all of it at once.

use crate::{Span, Text};

/// What is one span's own.
#[derive(Clone, Copy, Debug)]
pub struct Sibling {
    /// Its span id.
    pub id: u64,
    /// Shorter than [`MAX_NAME_BYTES`](Self::MAX_NAME_BYTES).
    pub name: &'static str,
    /// Nanoseconds since the Unix epoch.
    pub start: u64,
    /// Nanoseconds since the Unix epoch.
    pub end: u64,
}

impl Sibling {
    /// A span with a name this long is no sibling.
    pub const MAX_NAME_BYTES: usize = 128;

    /// Makes a span of the run into this one.
    #[inline(always)]
    pub fn write_on(&self, span: &mut Span) {
        (span.context.span, span.start, span.end) = (self.id, self.start, self.end);
        span.name = Text::Borrowed(self.name);
    }
}

/// Spans with one parent, scope and thread. They are [bare](Span::is_bare), and have no `tracestate` or
/// extras.
#[derive(Default)]
pub struct Siblings {
    /// What they share. Its id, name and times are those of any of them.
    pub shared: Span,
    /// In the order of their ends.
    pub each: Vec<Sibling>,
    /// The first `expanded` are what [`spans`](Self::spans) has made of `each`.
    #[expect(clippy::vec_box, reason = "sinks take them so")]
    spans: Vec<Box<Span>>,
    expanded: usize,
}

impl Siblings {
    /// The same as whole spans, which are made only once.
    pub fn spans(&mut self) -> &[Box<Span>] {
        if self.spans.len() < self.each.len() {
            self.spans.resize_with(self.each.len(), Box::default);
        }
        for (span, own) in self.spans.iter_mut().zip(&self.each).skip(self.expanded) {
            Self::fill(span, &self.shared, own);
        }
        self.expanded = self.each.len();
        &self.spans[..self.expanded]
    }

    /// Makes a bare span into one of those that have `shared` in common.
    #[inline(always)]
    pub fn fill(span: &mut Span, shared: &Span, own: &Sibling) {
        (span.context, span.parent) = (shared.context, shared.parent);
        (span.parentage, span.thread) = (shared.parentage, shared.thread);
        span.scope.clone_from(&shared.scope);
        own.write_on(span);
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.each.clear();
        self.expanded = 0;
    }
}
