//! Changes to what a span is, and their form in an `AMEND` record.

use crate::record::Words;
use crate::{Name, SpanContext};

/// A change to what a span is. Of a span that is tied to a thread, only the kind can be changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amendment<'a> {
    /// It has this `SpanKind` of OTLP.
    Kind(u8),
    /// It has this name.
    Name(Name<'a>),
    /// It began so many nanoseconds before it was recorded.
    Backdate(u64),
    /// It is no span after all.
    Discard,
    /// It is the copy of another SDK's finished span, with these ids and Unix times, and ends here.
    /// With times of zero it keeps its own.
    Import(SpanContext, [u64; 2]),
}

impl<'a> Amendment<'a> {
    pub(crate) const RECORDS: usize = 4;

    pub(crate) fn pack(self) -> (Name<'a>, [Words; Amendment::RECORDS]) {
        let (none, blank) = (Name::inline(b""), [0; 2]);
        match self {
            Self::Kind(kind) => (none, [[0, kind.into()], blank, blank, blank]),
            Self::Name(name) => (name, [[1, 0], blank, blank, blank]),
            Self::Backdate(ns) => (none, [[4, ns], blank, blank, blank]),
            Self::Discard => (none, [[2, 0], blank, blank, blank]),
            Self::Import(context, time) => {
                let [trace, span] = context.pack();
                (none, [[3, 0], trace, span, time])
            }
        }
    }

    pub(crate) fn unpack(name: Name<'a>, body: &[Words; Amendment::RECORDS]) -> Option<Self> {
        Some(match *body {
            [[0, kind @ 1..=5], ..] => Self::Kind(kind as u8),
            [[1, _], ..] => Self::Name(name),
            [[2, _], ..] => Self::Discard,
            [[3, _], trace, span, time] => {
                Self::Import(SpanContext::unpack([trace, span]).valid()?, time)
            }
            [[4, ns], ..] => Self::Backdate(ns),
            _ => return None,
        })
    }
}
