//! The marker for async code.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan_probe::handoff::Offer;
use kernspan_probe::writer::{self, Annotation, Marker, OpenSpan, Token};
use kernspan_probe::{self as probe, Field, Name, Value, process};

use crate::context::{Sealed, link_to};
use crate::field::field;
use crate::mirror::Mirror;
use crate::scratch::Scratch;
use crate::{Domain, Entered, FieldValue, Parent, SpanContext, SpanKind, ambient};

/// A marker that can move between threads, and ends when dropped. [`span!`](crate::span!) makes one.
///
/// It is a parent only while it is [entered](Self::enter), or while a future or a stream that was given
/// to [`in_span`](crate::FutureExt::in_span) is polled.
#[derive(Debug)]
#[must_use = "the marker ends as soon as this is dropped"]
pub struct Span {
    offer: Option<Offer>,
    open: Option<OpenSpan>,
    mirror: Option<Mirror<true>>,
}

/// What `span!` returns while tracing is off.
pub const OFF: Span = Span { offer: None, open: None, mirror: None };

/// What `span!` calls while tracing is on.
pub fn begin(
    domain: &Domain,
    name: Name<'_>,
    fields: &[Field<'_>],
    parent: Option<&probe::SpanContext>,
) -> Span {
    let marker = Marker { fields, parent, ..Marker::new(domain.interned(), name) };
    let mirror = Mirror::begin(marker.domain, name, fields);
    if !domain.is_recorded() {
        return Span { mirror, ..skip(parent) };
    }
    let open = writer::open(&Marker { ambient: ambient::current().as_ref(), ..marker }, None);
    Span { offer: None, open, mirror }
}

/// What `span!` calls while its domain is off. It still takes its parent to other threads.
pub fn skip(parent: Option<&probe::SpanContext>) -> Span {
    let parent = || parent.map_or_else(current, |parent| parent.valid());
    Span { open: process::is_recording().then(parent).flatten().map(OpenSpan::skipped), ..OFF }
}

/// What `handoff!` calls while tracing is on.
pub fn begin_handoff(
    domain: &Domain,
    name: Name<'_>,
    fields: &[Field<'_>],
    parent: Option<&probe::SpanContext>,
) -> Span {
    offer(begin(domain, name, fields, parent))
}

/// What `handoff!` calls while its domain is off. It still makes an offer, or its inference would
/// claim that of another request.
pub fn skip_handoff(parent: Option<&probe::SpanContext>) -> Span {
    offer(skip(parent))
}

/// For bindings: offers `parent` to every inference that has no other offer, until it is dropped.
pub fn standing_handoff(parent: &probe::SpanContext) -> Span {
    Span { offer: process::is_recording().then(|| Offer::standing(parent.valid())), ..OFF }
}

/// For bindings, whose fields come as a list.
pub fn annotate(span: &Span, annotation: Annotation<'_>) {
    span.annotate(annotation);
}

fn offer(span: Span) -> Span {
    let offer = || Offer::new(span.context().map(|context| context.0), current());
    Span { offer: process::is_recording().then(offer), ..span }
}

fn current() -> Option<probe::SpanContext> {
    writer::current(ambient::current().as_ref())
}

/// [`Span::enter`] with no borrow. A span that has ended is still a parent.
#[inline]
pub fn enter(span: &Span) -> Entered<'static> {
    let mirror = span.mirror.as_ref().map(Mirror::enter);
    let mut entered =
        Entered::new(|ambient| span.open.as_ref().map_or(Token::NONE, |open| open.enter(ambient)));
    entered.mirror = mirror;
    entered
}

/// Whether another SDK has made a child of a marker that was carried from another thread.
static PINS_CARRIED: AtomicBool = AtomicBool::new(false);

/// Keeps the current marker from being folded, because another SDK will export a child of it.
pub fn pin_current() {
    match OpenSpan::current(ambient::current().as_ref()) {
        Some(open) if open.is_marker() => pin(&open),
        // Only its own thread can add to a task. So from now on, tasks are pinned before they leave.
        Some(open) if open.context().is_some_and(|it| !it.continues_request) => {
            PINS_CARRIED.store(true, Ordering::Relaxed);
        }
        _ => {}
    }
}

/// Whether [`Span::current`] pins the marker, for bindings that carry parents in ways of their own.
pub fn pins_carried() -> bool {
    PINS_CARRIED.load(Ordering::Relaxed)
}

fn pin(marker: &OpenSpan) {
    marker.annotate(Annotation::Fields(&[(Name::inline(b"kernspan.pinned"), Value::Bool(true))]));
}

impl Span {
    pub(crate) fn untied(open: Option<OpenSpan>, mirror: Option<Mirror<true>>) -> Self {
        Self { offer: None, open, mirror }
    }

    /// Stands for the current span, whichever kind it is, and does not end it. It carries the parent
    /// to other threads and tasks, which inherit none.
    ///
    /// ```
    /// use kernspan::{FutureExt, Span};
    ///
    /// let parent = Span::current();
    /// std::thread::spawn(move || parent.in_scope(|| { /* markers here are its children */ }));
    /// let task = async { /* and here */ }.in_span(Span::current());
    /// ```
    ///
    /// What is added to it reaches a [`span!`](crate::span!) from any thread, and a
    /// [`task!`](crate::task!) from the task's own. It does not reach another SDK's span, ITT or NVTX.
    /// Where no span is current, it stands for none, and entering it changes nothing.
    pub fn current() -> Self {
        let open = || OpenSpan::current(ambient::current().as_ref());
        let open = process::is_recording().then(open).flatten();
        open.iter().filter(|_| pins_carried()).for_each(pin);
        Self { open, ..OFF }
    }

    /// Runs `work` with this as the parent of its markers and kernels.
    pub fn in_scope<R>(&self, work: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        work()
    }

    /// Makes it the parent of markers and kernels on this thread, until the guard is dropped.
    #[inline]
    pub fn enter(&self) -> Entered<'_> {
        enter(self)
    }

    /// Adds a field, or replaces the one with this key.
    pub fn record(&self, key: &str, value: impl FieldValue) {
        if self.is_on() {
            self.annotate(Annotation::Fields(&[field(key, &value, &mut Scratch::new())]));
        }
    }

    /// Sets its kind.
    pub fn with_kind(self, kind: SpanKind) -> Self {
        self.annotate(kind.annotation());
        self
    }

    /// Adds a link to a related span that is not its parent. It takes what `parent:` does.
    pub fn link(&self, other: impl Parent) {
        self.is_on().then(|| link_to(&other)).flatten().inspect(|link| self.annotate(*link));
    }

    /// Sets the span's status to error. A [`handoff!`](crate::handoff!) then waits for no inference.
    pub fn fail(&self, error: impl Display) {
        self.offer.as_ref().inspect(|offer| offer.withdraw());
        if self.is_on() {
            self.annotate(Annotation::Failure(error.to_string().as_bytes()));
        }
    }

    /// Its context, for propagation. `None` while nothing is recorded.
    pub fn context(&self) -> Option<SpanContext> {
        self.open.as_ref()?.context().map(SpanContext)
    }

    fn is_on(&self) -> bool {
        self.open.is_some() || self.mirror.is_some()
    }

    fn annotate(&self, annotation: Annotation<'_>) {
        self.mirror.as_ref().inspect(|mirror| mirror.annotate(annotation));
        if let Some(open) = &self.open {
            open.annotate(annotation);
        }
    }
}

impl Sealed for Span {
    fn parent_context(&self) -> Option<SpanContext> {
        self.context()
    }
}
