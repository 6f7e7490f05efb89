//! Spans that their caller knows by a key of its own, as ITT's overlapped tasks. The engine matches
//! an end with the latest beginning of its key, so no table is needed here.

use super::slot::{begin_with_writer, with_writer};
use super::thread::Target;
use super::{Annotation, Marker};
use crate::record::KeyedFlags;
use crate::{SpanContext, process};

/// Which span is meant, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyed {
    /// The caller's key.
    pub key: u64,
    /// The monotonic time that the caller gave, or zero for now.
    pub at_ns: u64,
    /// Whether it may never be ended, and is then an instant.
    pub end_is_optional: bool,
}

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

impl KeyedFlags {
    pub(super) fn of(keyed: &Keyed) -> u8 {
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        Self::KEYED
            | flag(Self::END_IS_OPTIONAL, keyed.end_is_optional)
            | flag(Self::MAY_BE_UNKNOWN, process::control().has_paused())
    }
}
