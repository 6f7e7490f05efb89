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

    /// Appends a whole request, given each scope and the length of its list, which `next_list` appends.
    fn request<'a>(
        out: &mut Vec<u8>,
        resource: &Resource,
        scopes: impl Iterator<Item = (&'a Scope, usize)> + Clone,
        next_list: impl FnMut(&mut Vec<u8>),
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
    scopes: Vec<Scope>,
    /// The spans of each scope. Those past the scopes' are empty, and kept for their memory.
    lists: Vec<Vec<u8>>,
    /// The first list becomes the message. It begins with a gap as long as what came before it in the
    /// last message, so as a rule it need not be moved.
    gap: usize,
    last: usize,
    bytes: usize,
    spans: u64,
    format: PhantomData<F>,
}

impl<F> Default for MessageBuilder<F> {
    fn default() -> Self {
        let (scopes, lists) = Default::default();
        Self { scopes, lists, gap: 0, last: 0, bytes: 0, spans: 0, format: PhantomData }
    }
}

impl<F: Format> MessageBuilder<F> {
    /// Encodes a span, and gives its size.
    #[inline(always)]
    pub fn push(&mut self, span: &Span) -> usize {
        let same_as_last = |scope: &Scope| {
            std::ptr::eq::<str>(&*scope.name, &*span.scope)
                && scope.version.is_empty()
                && span.extras.is_none()
        };
        if !self.scopes.get(self.last).is_some_and(same_as_last) {
            self.last = self.list_of(&span.scope, &span.extras().scope_version);
        }
        let list = &mut self.lists[self.last];
        let before = list.len();
        F::span(list, span);
        let bytes = list.len() - before;
        self.bytes += bytes;
        self.spans += 1;
        bytes
    }

    /// Encodes siblings of the span that was pushed last.
    pub(crate) fn push_siblings(&mut self, last: &mut Span, siblings: &[Sibling]) {
        let list = &mut self.lists[self.last];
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
        let list = &mut self.lists[self.last];
        list.truncate(list.len() - bytes);
        self.bytes -= bytes;
        self.spans -= 1;
    }

    #[inline(never)]
    fn list_of(&mut self, name: &Text, version: &Text) -> usize {
        // `memcmp` is slow on an empty text's dangling pointer, and most versions are empty.
        let is_version = |it: &Text| (it.is_empty() && version.is_empty()) || it == version;
        let is_it = |known: &Scope| known.name == *name && is_version(&known.version);
        self.scopes.iter().position(is_it).unwrap_or_else(|| {
            let index = self.scopes.len();
            self.scopes.push(Scope { name: name.clone(), version: version.clone() });
            if index == self.lists.len() {
                self.lists.push(Vec::new());
            }
            self.lists[index].resize(if index == 0 { self.gap } else { 0 }, 0);
            index
        })
    }

    /// Whether it is time to end the message.
    #[inline]
    pub fn has_reached(&self, bytes: usize, spans: u64) -> bool {
        self.bytes >= bytes || self.spans >= spans || self.scopes.len() >= MAX_SCOPES
    }

    /// The request for a resource with no spans.
    pub fn note(resource: &Resource) -> Vec<u8> {
        Self::default().finish(resource, Vec::new()).bytes
    }

    /// Ends the message. `spare` is memory for the next.
    pub fn finish(&mut self, resource: &Resource, mut spare: Vec<u8>) -> Message {
        let mut lengths = Vec::from_iter(self.lists.iter().map(Vec::len));
        if !self.scopes.is_empty() {
            lengths[0] -= self.gap;
        }
        spare.clear();
        let (mut bytes, mut lists) = (spare, self.lists.iter_mut().enumerate());
        F::request(&mut bytes, resource, self.scopes.iter().zip(lengths.iter().copied()), |out| {
            let Some((index, list)) = lists.next() else { return };
            if index == 0 {
                list.splice(..std::mem::replace(&mut self.gap, out.len()), out.iter().copied());
                list.reserve_exact(self.bytes - lengths[0] + 1024);
                std::mem::swap(list, out);
                list.clear();
                // The queue counts a message's capacity, which growing would leave at up to double.
                return list.reserve_exact(self.bytes + self.bytes / 16 + 4096);
            }
            out.extend_from_slice(list);
            let needed = list.len();
            list.clear();
            // A scope that was busy once must not hold its memory for good.
            if list.capacity() > 8 * needed.max(8192) {
                list.shrink_to(2 * needed);
            }
        });
        self.scopes.clear();
        self.bytes = 0;
        Message { bytes, spans: std::mem::take(&mut self.spans) }
    }
}
