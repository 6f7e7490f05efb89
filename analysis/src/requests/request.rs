//! One request's spans, and how they are thinned when there are too many.

use std::sync::Arc;

use kernspan_engine::{Attribute, Span, Text, Value};

use crate::ProcessKey;

/// A span, and the process that it is from.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its process.
    pub process: Arc<ProcessKey>,
    /// The span.
    pub span: Span,
    /// About how much memory it holds.
    pub(super) bytes: usize,
}

impl Member {
    pub(super) fn new(process: &Arc<ProcessKey>, span: &Span) -> Self {
        let events = span.events.iter().map(|it| 64 + owned(&it.name) + weight(&it.attributes));
        let links = span.links.iter().map(|link| 64 + weight(&link.attributes));
        let texts = owned(&span.name) + span.error.as_ref().map_or(0, owned);
        let parts = texts + weight(&span.attributes) + events.chain(links).sum::<usize>();
        Self { process: Arc::clone(process), span: span.clone(), bytes: size_of::<Self>() + parts }
    }
}

#[expect(clippy::ptr_arg, reason = "whether it is owned is the question")]
fn owned(text: &Text) -> usize {
    if let Text::Owned(text) = text { text.len() } else { 0 }
}

fn weight(attributes: &[Attribute]) -> usize {
    fn held(value: &Value) -> usize {
        match value {
            Value::Text(text) => owned(text),
            Value::Bytes(data) => data.len(),
            Value::List(items) => items.iter().map(|item| size_of::<Value>() + held(item)).sum(),
            Value::Map(entries) => weight(entries),
            _ => 0,
        }
    }
    attributes.iter().map(|(key, value)| size_of::<Attribute>() + owned(key) + held(value)).sum()
}

/// Spans of one trace.
#[derive(Debug, Default)]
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
