//! Gathers encoded spans into export requests.

use std::marker::PhantomData;

use kernspan_model::{Resource, Sibling, Span, Text};
use kernspan_probe::SpanContext;

use crate::queue::Message;

/// An encoding of `ExportTraceServiceRequest`.
pub trait Format: Send + 'static {
    /// Appends a span to the list of its scope.
    fn span(list: &mut Vec<u8>, span: &Span);

    /// Appends the siblings of `last`, which ends the list, and may be changed into any of them.
    fn siblings(list: &mut Vec<u8>, last: &mut Span, siblings: &[Sibling]) {
        siblings_one_by_one::<Self>(list, last, siblings);
    }

    /// Appends a whole request, given each scope's name and list.
    fn request<'a>(
        out: &mut Vec<u8>,
        resource: &Resource,
        scopes: impl Iterator<Item = (&'a Scope, &'a [u8])> + Clone,
    );
}

pub(super) fn siblings_one_by_one<F: Format + ?Sized>(
    list: &mut Vec<u8>,
    span: &mut Span,
    siblings: &[Sibling],
) {
    for own in siblings {
        own.write_on(span);
        F::span(list, span);
    }
}

/// An instrumentation scope.
#[derive(Default)]
pub struct Scope {
    pub(crate) name: Text,
    pub(crate) version: Text,
}

/// The `flags` of a span or a link: W3C's, then "it is known whether the parent is remote", and that.
#[inline(always)]
pub(crate) fn flags(context: &SpanContext, is_remote: bool) -> u32 {
    u32::from(context.flags()) | 1 << 8 | u32::from(is_remote) << 9
}

/// More scopes than this end a message, which keeps the search for a span's scope short.
const MAX_SCOPES: usize = 64;

/// The spans of one process on their way into a [`Message`].
pub struct MessageBuilder<F> {
    /// Lists past `used` are empty, and kept for their memory.
    scopes: Vec<(Scope, Vec<u8>)>,
    used: usize,
    last: usize,
    bytes: usize,
    spans: u64,
    format: PhantomData<F>,
}

impl<F> Default for MessageBuilder<F> {
    fn default() -> Self {
        Self { scopes: Vec::new(), used: 0, last: 0, bytes: 0, spans: 0, format: PhantomData }
    }
}

impl<F: Format> MessageBuilder<F> {
    /// Encodes a span, and gives its size.
    #[inline(always)]
    pub fn push(&mut self, span: &Span) -> usize {
        let same_as_last = |(scope, _): &(Scope, _)| {
            std::ptr::eq::<str>(&*scope.name, &*span.scope)
                && scope.version.is_empty()
                && span.extras.is_none()
        };
        if !self.scopes[..self.used].get(self.last).is_some_and(same_as_last) {
            self.last = self.list_of(&span.scope, &span.extras().scope_version);
        }
        let list = &mut self.scopes[self.last].1;
        let before = list.len();
        F::span(list, span);
        let bytes = list.len() - before;
        self.bytes += bytes;
        self.spans += 1;
        bytes
    }

    /// Encodes siblings of the span that was pushed last.
    pub(crate) fn push_siblings(&mut self, last: &mut Span, siblings: &[Sibling]) {
        let list = &mut self.scopes[self.last].1;
        let before = list.len();
        F::siblings(list, last, siblings);
        self.bytes += list.len() - before;
        self.spans += siblings.len() as u64;
    }

    /// How many spans of `each_bytes` it can take, and stay below these sizes.
    pub(crate) fn room_below(&self, bytes: usize, spans: u64, each_bytes: usize) -> usize {
        let by_count = usize::try_from(spans.saturating_sub(self.spans + 1)).unwrap_or(usize::MAX);
        (bytes.saturating_sub(self.bytes + 1) / each_bytes).min(by_count)
    }

    /// Undoes the last [`push`](Self::push), which gave `bytes`.
    pub fn take_back(&mut self, bytes: usize) {
        let list = &mut self.scopes[self.last].1;
        list.truncate(list.len() - bytes);
        self.bytes -= bytes;
        self.spans -= 1;
    }

    #[inline(never)]
    fn list_of(&mut self, name: &Text, version: &Text) -> usize {
        let is_it = |(known, _): &(Scope, _)| known.name == *name && known.version == *version;
        self.scopes[..self.used].iter().position(is_it).unwrap_or_else(|| {
            if self.used == self.scopes.len() {
                self.scopes.push(Default::default());
            }
            self.scopes[self.used].0 = Scope { name: name.clone(), version: version.clone() };
            self.used += 1;
            self.used - 1
        })
    }

    /// Whether it is time to end the message.
    #[inline]
    pub fn has_reached(&self, bytes: usize, spans: u64) -> bool {
        self.bytes >= bytes || self.spans >= spans || self.used >= MAX_SCOPES
    }

    /// The request for a resource with no spans.
    pub fn note(resource: &Resource) -> Vec<u8> {
        Self::default().finish(resource, Vec::new()).bytes
    }

    /// Ends the message, in the memory of `bytes`.
    pub fn finish(&mut self, resource: &Resource, mut bytes: Vec<u8>) -> Message {
        bytes.clear();
        bytes.reserve(self.bytes + 4096);
        let scopes = &mut self.scopes[..self.used];
        F::request(&mut bytes, resource, scopes.iter().map(|(scope, list)| (scope, &list[..])));
        for (_, list) in scopes {
            // A scope that was busy once must not hold its memory for good.
            let needed = list.len();
            list.clear();
            if list.capacity() > 8 * needed.max(8192) {
                list.shrink_to(2 * needed);
            }
        }
        (self.used, self.bytes) = (0, 0);
        Message { bytes, spans: std::mem::take(&mut self.spans) }
    }
}
