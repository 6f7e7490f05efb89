//! The marker for async code.

use std::fmt::Display;

use kernspan_probe::writer::{self, Annotation, Marker, OpenSpan, Token};
use kernspan_probe::{self as probe, Field, Name, process};

use crate::field::field;
use crate::mirror::Mirror;
use crate::{Domain, Entered, FieldValue, SpanContext, ambient};

/// A marker that can move between threads, and ends when dropped. [`span!`](crate::span!) makes one.
///
/// It is a parent only while it is [entered](Self::enter), or while a future that was given to
/// [`in_span`](crate::FutureExt::in_span) is polled.
#[derive(Debug)]
#[must_use = "the marker ends as soon as this is dropped"]
pub struct Span {
    open: Option<OpenSpan>,
    mirror: Option<Mirror<true>>,
}

/// What `span!` gives while tracing is off.
pub const OFF: Span = Span { open: None, mirror: None };

/// What `span!` calls while tracing is on.
pub fn begin(
    domain: &Domain,
    name: Name<'_>,
    fields: &[Field<'_>],
    parent: Option<&probe::SpanContext>,
) -> Span {
    let domain = domain.interned();
    let mirror = Mirror::begin(domain, name, fields);
    let open = || {
        writer::open(
            &Marker { domain, name, fields, parent, ambient: ambient::current().as_ref() },
            None,
        )
    };
    Span { open: process::is_recording().then(open).flatten(), mirror }
}

impl Span {
    /// Makes it the parent of markers and kernels on this thread, until the guard is dropped.
    #[inline]
    pub fn enter(&self) -> Entered<'_> {
        Entered::new(|ambient| self.open.as_ref().map_or(Token::NONE, |open| open.enter(ambient)))
    }

    /// Adds a field, or replaces the one of this key.
    pub fn record(&self, key: &str, value: impl FieldValue) {
        self.annotate(Annotation::Fields(&[field(key, &value)]));
    }

    /// Gives the marker an error status.
    pub fn fail(&self, error: impl Display) {
        if self.open.is_some() || self.mirror.is_some() {
            self.annotate(Annotation::Failure(error.to_string().as_bytes()));
        }
    }

    /// Its identity, to pass on. `None` while nothing is recorded.
    pub fn context(&self) -> Option<SpanContext> {
        self.open.as_ref()?.context().map(SpanContext)
    }

    fn annotate(&self, annotation: Annotation<'_>) {
        self.mirror.as_ref().inspect(|mirror| mirror.annotate(annotation));
        if let Some(open) = &self.open {
            open.annotate(annotation);
        }
    }
}
