//! The `tracing` spans that are entered on this thread.
//!
//! Before 0.32, tracing-opentelemetry lets a handler set the parent of its span after that has been
//! entered, which moves it to another trace. Such a visit is *unsettled*: its ids are read once more,
//! as soon as anything needs them.

use std::cell::RefCell;

use kernspan_probe::writer::Annotation;
use tracing::span::Id;
use tracing_subscriber::registry::{LookupSpan, Registry};

use super::otel_layer::{self, Exporter};
use super::tracked::Tracked;
use crate::Entered;
use crate::ambient::BEFORE_NEXT_LOOK;
use crate::mirror::Mirror;

/// One entry into a span, which dropping undoes.
struct Visit {
    id: Id,
    frame: Option<Entered<'static>>,
    mirror: Option<Mirror<false>>,
    /// Only the innermost visit can be unsettled.
    unsettled: Option<tracing::Span>,
}

thread_local!(static VISITS: RefCell<Vec<Visit>> = const { RefCell::new(Vec::new()) });

fn with_visits<R>(work: impl FnOnce(&mut Vec<Visit>) -> Option<R>) -> Option<R> {
    VISITS.try_with(|visits| work(&mut *visits.try_borrow_mut().ok()?)).ok()?
}

pub(super) fn begin(
    id: Id,
    frame: Entered<'static>,
    mirror: Option<Mirror<false>>,
    unsettled: Option<tracing::Span>,
) {
    BEFORE_NEXT_LOOK.set(unsettled.is_some().then_some(settle));
    let visit = Visit { id, frame: Some(frame), mirror, unsettled };
    let _ = VISITS.try_with(|visits| visits.borrow_mut().push(visit));
}

pub(super) fn end(id: &Id) {
    settle();
    with_visits(|visits| Some(visits.remove(visits.iter().rposition(|it| it.id == *id)?)));
}

/// Tells ITT, if the span is entered here.
pub(super) fn mirror(id: &Id, annotation: Annotation<'_>) {
    with_visits(|visits| {
        visits.iter().rfind(|it| it.id == *id)?.mirror.as_ref().map(|it| it.annotate(annotation))
    });
}

pub(super) fn is_settled() -> bool {
    BEFORE_NEXT_LOOK.get().is_none()
}

/// The caller must hold no span's lock.
pub(super) fn settle() {
    BEFORE_NEXT_LOOK.set(None);
    let Some(span) = with_visits(|visits| visits.last_mut()?.unsettled.take()) else { return };
    let Some(context) = otel_layer::context_of(&span) else { return };
    span.with_subscriber(|(id, dispatch)| {
        let stored = dispatch.downcast_ref::<Registry>()?.span(id)?;
        let mut extensions = stored.extensions_mut();
        let tracked = extensions.get_mut::<Tracked>().filter(|it| it.context() != Some(context))?;
        tracked.decide(Exporter::OtelLayer(Some(context)), stored.metadata());
        with_visits(|visits| {
            let visit = visits.last_mut()?;
            visit.frame = None;
            visit.frame.replace(tracked.enter())
        })
    });
}
