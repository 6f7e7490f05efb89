//! The `tracing` spans that are entered on this thread.
//!
//! Before 0.32, tracing-opentelemetry lets a handler set the parent of its span after that has been
//! entered, which moves it to another trace. So the layer reads such a span's ids again whenever it is
//! called. A marker cannot: reading takes the span's lock, which another layer holds while it formats
//! a field, and a field's `Display` may have a marker.

use std::cell::RefCell;
use std::sync::Once;

use kernspan_probe::warn;
use kernspan_probe::writer::{self, Annotation};
use tracing::span::Id;
use tracing_subscriber::registry::{LookupSpan, Registry};

use super::otel_layer::{self, Exporter};
use super::tracked::Tracked;
use crate::mirror::Mirror;
use crate::{Entered, SpanContext};

/// One entry into a span, which dropping undoes.
struct Visit {
    id: Id,
    frame: Option<Entered<'static>>,
    mirror: Option<Mirror<false>>,
    /// The span if it can still be moved, and the thread's position in its records after the entry.
    movable: Option<(tracing::Span, u64)>,
}

thread_local!(static VISITS: RefCell<Vec<Visit>> = const { RefCell::new(Vec::new()) });

fn with_visits<R>(work: impl FnOnce(&mut Vec<Visit>) -> Option<R>) -> Option<R> {
    VISITS.try_with(|visits| work(&mut *visits.try_borrow_mut().ok()?)).ok()?
}

pub(super) fn begin(
    id: Id,
    frame: Entered<'static>,
    mirror: Option<Mirror<false>>,
    movable: Option<tracing::Span>,
) {
    let movable = movable.map(|span| (span, writer::position()));
    let visit = Visit { id, frame: Some(frame), mirror, movable };
    let _ = VISITS.try_with(|visits| visits.borrow_mut().push(visit));
}

pub(super) fn end(id: &Id) {
    follow_move();
    with_visits(|visits| Some(visits.remove(visits.iter().rposition(|it| it.id == *id)?)));
}

/// Tells ITT, if the span is entered here.
pub(super) fn mirror(id: &Id, annotation: Annotation<'_>) {
    with_visits(|visits| {
        visits.iter().rfind(|it| it.id == *id)?.mirror.as_ref().map(|it| it.annotate(annotation))
    });
}

/// Takes the innermost span to the trace that the program has moved it to, if it has. The caller must
/// hold no span's lock.
pub(super) fn follow_move() {
    let Some((span, position)) = with_visits(|visits| visits.last()?.movable.clone()) else {
        return;
    };
    let Some(context) = otel_layer::context_of(&span) else { return };
    span.with_subscriber(|(id, dispatch)| {
        let stored = dispatch.downcast_ref::<Registry>()?.span(id)?;
        let former = stored.extensions().get::<Tracked>()?.context()?;
        (former.trace != context.trace).then_some(())?;
        if writer::position() != position {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                warn(
                    "a `tracing` span got its parent after it was entered, so markers directly inside it \
                     were left in another trace; set the parent before entering, or use `ServerLayer`",
                );
            });
        }
        // A marker that is open inside it stays the innermost span.
        (SpanContext::current()?.0 == former).then_some(())?;
        let mut extensions = stored.extensions_mut();
        let tracked = extensions.get_mut::<Tracked>()?;
        tracked.decide(Exporter::OtelLayer(Some(context)), stored.metadata());
        with_visits(|visits| {
            let visit = visits.last_mut()?;
            visit.frame = None;
            visit.frame.replace(tracked.enter())
        })
    });
}
