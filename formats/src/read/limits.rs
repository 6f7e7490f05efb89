//! The limits that keep a hostile or damaged file from taking all memory.

pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The most JSON from one span to the next, or from a span to its resource if that comes later.
pub(super) const MAX_JSON_BYTES: usize = 16 << 20;
/// The memory for one trace of Jaeger's, whose spans come before their processes.
pub(super) const MAX_JAEGER_TRACE_BYTES: usize = 256 << 20;
/// How deep lists and maps may nest in an attribute.
pub(super) const MAX_NESTING: usize = 24;
pub(super) const TOO_DEEP: &str = "lists and maps nest deeper than the limit of 24";
/// The most attributes, list items, events and links that one span may have in all.
pub(super) const MAX_ITEMS: usize = 1_000_000;
pub(super) const TOO_MANY: &str =
    "a span has more than the limit of 1,000,000 attributes, events and links";
