//! A span's identity, for parents in other threads, SDKs and processes.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use kernspan_probe::writer::{self, Annotation, Token};
use kernspan_probe::{self as probe, process};

use crate::ambient;
use crate::mirror::Mirror;

/// Identifies a span, so that it can be a parent in another thread or process. It parses from, and
/// displays as, a W3C `traceparent`.
///
/// ```
/// let header = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
/// let context: kernspan::SpanContext = header.parse()?;
/// assert_eq!(context.to_string(), header);
/// # Ok::<(), kernspan::InvalidTraceparent>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanContext(pub(crate) probe::SpanContext);

impl SpanContext {
    /// The parent that a marker begun here would get. While nothing is recorded, that is
    /// OpenTelemetry's current span, if any.
    pub fn current() -> Option<Self> {
        let ambient = ambient::current();
        if process::is_recording() { writer::current(ambient.as_ref()) } else { ambient }.map(Self)
    }

    /// The trace's id.
    pub fn trace_id(&self) -> u128 {
        self.0.trace_id()
    }

    /// The span's id.
    pub fn span_id(&self) -> u64 {
        self.0.span
    }

    /// Whether the trace is exported.
    pub fn is_sampled(&self) -> bool {
        self.0.sampled
    }

    /// Attaches the W3C `tracestate` that came with the `traceparent`. All descendants inherit it.
    /// List members that W3C does not allow are left out.
    ///
    /// ```
    /// let header = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    /// let context = header.parse::<kernspan::SpanContext>()?.with_tracestate("ot=th:8, acme=1");
    /// assert_eq!(context.tracestate().as_deref(), Some("ot=th:8,acme=1"));
    /// # Ok::<(), kernspan::InvalidTraceparent>(())
    /// ```
    #[must_use]
    pub fn with_tracestate(self, tracestate: &str) -> Self {
        Self(self.0.with_tracestate(tracestate.as_bytes()))
    }

    /// Its W3C `tracestate`, to propagate with the `traceparent`. `None` if it has none, or if it
    /// has been evicted by about 4 MiB of newer ones.
    pub fn tracestate(&self) -> Option<String> {
        self.0.tracestate()
    }

    /// Makes this the parent of markers and kernels on this thread, until the guard is dropped.
    pub fn enter(&self) -> Entered<'static> {
        Entered::new(|ambient| writer::enter(self.0, ambient))
    }
}

impl fmt::Display for SpanContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for SpanContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SpanContext({self})")
    }
}

impl FromStr for SpanContext {
    type Err = InvalidTraceparent;

    fn from_str(traceparent: &str) -> Result<Self, Self::Err> {
        traceparent.parse().map(Self).map_err(InvalidTraceparent)
    }
}

/// Says why a text is not a W3C `traceparent`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidTraceparent(probe::InvalidTraceparent);

impl fmt::Display for InvalidTraceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for InvalidTraceparent {}

/// Keeps a span current on this thread. It is not `Send`, so it cannot be held across an `await`
/// in a spawned task.
#[derive(Debug)]
#[must_use = "the span is current only until this is dropped"]
pub struct Entered<'a> {
    token: Token,
    pub(crate) mirror: Option<Mirror<false>>,
    span_and_thread: PhantomData<(&'a (), *const ())>,
}

impl Entered<'_> {
    #[inline]
    pub(crate) fn new(enter: impl FnOnce(Option<&probe::SpanContext>) -> Token) -> Self {
        let token =
            if process::is_recording() { enter(ambient::current().as_ref()) } else { Token::NONE };
        Self { token, mirror: None, span_and_thread: PhantomData }
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.token != Token::NONE {
            writer::end_token(self.token);
        }
    }
}

/// What `parent:` takes in a marker macro: a [`SpanContext`], a [`Span`](crate::Span), a
/// [`Task`](crate::Task), a `tracing::Span`, OpenTelemetry's `Context` or `SpanContext`, or an `Option`
/// of one. `None` starts a new trace, whatever is current, and so does a span that is not recorded.
///
/// It cannot be implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the parent of a marker, or be linked to",
    note = "use a marker, a `kernspan::SpanContext`, a `tracing::Span`, a `Context` of opentelemetry 0.33, or an `Option` of one",
    note = "a `traceparent` parses into a `kernspan::SpanContext`"
)]
pub trait Parent: Sealed {}

#[diagnostic::do_not_recommend]
impl<T: Sealed> Parent for T {}

pub trait Sealed {
    fn parent_context(&self) -> Option<SpanContext>;
}

/// Converts the `parent:` of the macros.
pub fn parent_context(parent: &impl Parent) -> probe::SpanContext {
    parent.parent_context().map_or(probe::SpanContext::NONE, |context| context.0)
}

/// What adds a link to `other`, if that is a span.
pub(crate) fn link_to(other: &impl Parent) -> Option<Annotation<'static>> {
    Some(Annotation::Link(probe::Name::inline(b""), other.parent_context()?.0, &[]))
}

/// The reverse of [`parent_context`], for bindings.
pub fn context_from(context: probe::SpanContext) -> Option<SpanContext> {
    context.valid().map(SpanContext)
}

impl Sealed for SpanContext {
    fn parent_context(&self) -> Option<SpanContext> {
        Some(*self)
    }
}

impl<T: Sealed> Sealed for Option<T> {
    fn parent_context(&self) -> Option<SpanContext> {
        self.as_ref()?.parent_context()
    }
}

impl<T: Sealed> Sealed for &T {
    fn parent_context(&self) -> Option<SpanContext> {
        T::parent_context(self)
    }
}

#[cfg(feature = "opentelemetry")]
mod with_opentelemetry {
    use super::{Sealed, SpanContext};
    use crate::ambient::bridge::own;

    impl Sealed for opentelemetry::Context {
        fn parent_context(&self) -> Option<SpanContext> {
            own::read(self, true).map(SpanContext)
        }
    }

    impl Sealed for opentelemetry::trace::SpanContext {
        fn parent_context(&self) -> Option<SpanContext> {
            own::read_ids(self, true).map(SpanContext)
        }
    }

    /// Makes a marker the parent of a span of OpenTelemetry's own API, or has a propagator pass it on.
    ///
    /// ```
    /// use opentelemetry::trace::TraceContextExt;
    ///
    /// if let Some(marker) = kernspan::SpanContext::current() {
    ///     let parent = opentelemetry::Context::current().with_remote_span_context(marker.into());
    /// }
    /// ```
    impl From<SpanContext> for opentelemetry::trace::SpanContext {
        fn from(context: SpanContext) -> Self {
            own::write_ids(context.0)
        }
    }
}
