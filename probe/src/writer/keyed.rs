//! Spans that their caller knows by a key of its own, as ITT's overlapped tasks. The engine matches
//! an end with the latest beginning of its key, so no table is needed here.

use super::slot::{begin_with_writer, with_writer};
use super::thread::Target;
use super::{Annotation, Marker};
use crate::SpanContext;
use crate::record::{Keyed, KeyedFlags};

impl Keyed {
    /// A span that begins or ends now, and must be ended.
    pub fn new(key: u64) -> Self {
        Self { key, at_ns: 0, end_is_optional: false }
    }

    /// Begins the span. It is no parent unless it is named as one.
    pub fn open(self, marker: &Marker<'_>) -> Option<SpanContext> {
        begin_with_writer(|writer| {
            let parent = writer.parent_of(marker);
            writer.open(marker, parent, writer.stream.now(), Some(self))
        })?
    }

    /// Ends the span.
    pub fn close(self) {
        with_writer(|writer| writer.close([self.key, self.at_ns], KeyedFlags::of(&self)));
    }

    /// Adds to the span.
    pub fn annotate(self, annotation: Annotation<'_>) {
        with_writer(|writer| writer.annotate(Target::Keyed(self), annotation));
    }
}
