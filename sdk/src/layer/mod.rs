//! The `tracing` layer.

mod fields;
mod otel_layer;

use std::cell::RefCell;

use kernspan_probe::writer::{self, Amendment, Annotation, Marker, OpenSpan, Start, Token};
use kernspan_probe::{Name, SpanContext, process, switch};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, Registry, SpanRef};

use crate::ambient::bridge::own;
use crate::context::{Sealed, context_from};
use crate::domain::is_on;
use crate::mirror::{self, Mirror};
use crate::{Entered, ambient};
use fields::Fields;
use otel_layer::{Exporter, OtelLayer};

/// Makes a layer that treats `tracing` spans as markers, with their targets as domains.
///
/// Each goes to ITT and NVTX while it is entered, and is the parent of the markers and kernels inside it.
/// One that is made inside a marker is that marker's child, and an event goes to whichever is innermost.
/// kernspan exports the span too, unless tracing-opentelemetry does. Add this layer after that one.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(kernspan::layer()).init();
/// ```
pub fn layer() -> TracingLayer {
    TracingLayer { otel_layer: OtelLayer::default() }
}

/// The layer that [`layer`] makes.
#[derive(Debug)]
pub struct TracingLayer {
    otel_layer: OtelLayer,
}

/// What we keep with each `tracing` span.
struct Tracked {
    /// Kept for the engine until the span is decided, and for ITT on each entry.
    fields: Fields,
    state: State,
}

enum State {
    /// It is not known yet who exports the span.
    Undecided(Start),
    Ours(OpenSpan),
    /// With its start if it lies inside a marker. It is then copied, so that the request is one tree.
    Theirs(SpanContext, Option<Start>),
    Unrecorded,
}

/// One entry into a span, which dropping undoes.
struct Visit {
    id: Id,
    _frame: Entered<'static>,
    mirror: Option<Mirror<false>>,
}

thread_local!(static VISITS: RefCell<Vec<Visit>> = const { RefCell::new(Vec::new()) });

fn names(metadata: &Metadata<'static>) -> (Name<'static>, Name<'static>) {
    (Name::shared(metadata.target().as_bytes()), Name::shared(metadata.name().as_bytes()))
}

fn open(metadata: &Metadata<'static>, fields: &Fields, start: Start) -> Option<OpenSpan> {
    let (domain, name) = names(metadata);
    writer::open(&Marker { fields: &fields.borrowed(), ..Marker::new(domain, name) }, Some(start))
}

/// Whether a span may come of delivering spans, and so would make more to deliver without end. Our
/// own threads suppress telemetry, but a program's exporter may run its transport anywhere.
fn is_of_an_exporter(target: &str) -> bool {
    let library = target.split([':', '-']).next().unwrap_or_default();
    matches!(library, "h2" | "hyper" | "hyper_util" | "reqwest" | "rustls" | "tonic" | "tower")
        || matches!(library, "opentelemetry" | "opentelemetry_otlp" | "opentelemetry_sdk")
        || target.starts_with("tokio_util::codec")
        || opentelemetry::Context::is_current_telemetry_suppressed()
}

impl TracingLayer {
    fn decide<S: for<'a> LookupSpan<'a>>(&self, span: &SpanRef<'_, S>, closing: bool) {
        let Some(&Tracked { state: State::Undecided(start), .. }) = span.extensions().get() else {
            return;
        };
        // The OpenTelemetry layer takes the span's lock, so we must not hold it.
        let exporter = self.otel_layer.exporter_of(&span.id(), closing);
        let mut extensions = span.extensions_mut();
        let Some(tracked @ Tracked { state: State::Undecided(_), .. }) = extensions.get_mut()
        else {
            return;
        };
        tracked.state = match exporter {
            Exporter::OtelLayer(None) => State::Unrecorded,
            Exporter::OtelLayer(Some(context)) => {
                let is_around =
                    |it: SpanContext| it.trace == context.trace && writer::is_in_request(&it);
                let copy = start.parent.is_some_and(is_around).then_some(start);
                State::Theirs(SpanContext { continues_request: copy.is_some(), ..context }, copy)
            }
            Exporter::Kernspan if !switch::is_on(span.metadata().target().as_bytes()) => {
                start.parent.map(OpenSpan::skipped).map_or(State::Unrecorded, State::Ours)
            }
            Exporter::Kernspan => {
                open(span.metadata(), &tracked.fields, start).map_or(State::Unrecorded, State::Ours)
            }
        };
    }

    fn context_of<S: for<'a> LookupSpan<'a>>(&self, span: &SpanRef<'_, S>) -> Option<SpanContext> {
        self.decide(span, false);
        match &span.extensions().get::<Tracked>()?.state {
            State::Ours(open) => open.context(),
            State::Theirs(context, _) => Some(*context),
            _ => None,
        }
    }

    /// The parent of a new span, for kernspan and for the OpenTelemetry layer alike.
    fn place<S: for<'a> LookupSpan<'a>>(
        &self,
        span: &SpanRef<'_, S>,
        is_contextual: bool,
    ) -> Option<Start> {
        let mut start = Start::now(ambient::current().as_ref())?;
        let outer = span.parent();
        if !is_contextual {
            start.parent = outer.as_ref().and_then(|outer| self.context_of(outer));
        }
        let is_theirs = |parent: &SpanContext| {
            let state = outer.as_ref().map(|outer| outer.extensions());
            let state = state.as_ref().and_then(|it| it.get::<Tracked>()).map(|it| &it.state);
            matches!(state, Some(State::Theirs(outer, _)) if outer == parent)
        };
        // That layer knows only of its own spans.
        if let Some(parent) = start.parent.filter(|it| writer::is_in_request(it) && !is_theirs(it))
        {
            self.otel_layer.set_parent(&span.id(), parent);
        }
        Some(start)
    }
}

impl Sealed for tracing::Span {
    fn parent_context(&self) -> Option<crate::SpanContext> {
        let context = self.with_subscriber(|(id, dispatch)| {
            let ours =
                dispatch.downcast_ref::<TracingLayer>().zip(dispatch.downcast_ref::<Registry>());
            ours.and_then(|(layer, registry)| layer.context_of(&registry.span(id)?))
        });
        let theirs = || {
            (ambient::bridge::joined().and_then(|it| it.layer).unwrap_or(own::LAYER).context_of)(
                self,
            )
        };
        context_from(context?.or_else(theirs)?)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.otel_layer.set_dispatch(dispatch);
    }

    fn on_layer(&mut self, _: &mut S) {
        self.otel_layer.look_in::<S>();
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let is_wanted = is_on() && !is_of_an_exporter(attributes.metadata().target());
        let Some(span) = is_wanted.then(|| context.span(id)).flatten() else { return };
        let start = process::is_recording().then(|| self.place(&span, attributes.is_contextual()));
        let state = start.flatten().map_or(State::Unrecorded, State::Undecided);
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        span.extensions_mut().replace(Tracked { fields, state });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = is_on().then(|| context.span(id)).flatten() else { return };
        // A field's `Debug` may itself use `tracing`, so it runs outside the lock.
        let mut added = Fields::default();
        values.record(&mut added);
        let _ = VISITS.try_with(|visits| {
            if let Some(visit) = visits.borrow().iter().rfind(|visit| visit.id == *id) {
                visit
                    .mirror
                    .as_ref()
                    .inspect(|mirror| mirror.annotate(Annotation::Fields(&added.borrowed())));
            }
        });
        if let Some(Tracked { fields, state }) = span.extensions_mut().get_mut() {
            if let State::Ours(open) = state {
                open.annotate(Annotation::Fields(&added.borrowed()));
            }
            fields.merge(added);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if !process::is_recording() {
            return;
        }
        let span = context.event_span(event);
        let of_span = span.as_ref().and_then(|span| self.context_of(span));
        let is_for_marker = event.is_contextual() && !is_of_an_exporter(event.metadata().target());
        let marker =
            is_for_marker.then(|| OpenSpan::current(ambient::current().as_ref())).flatten();
        let marker = marker.filter(|it| it.is_marker() && it.context() != of_span);
        let is_ours = |span: &SpanRef<'_, S>| {
            matches!(span.extensions().get(), Some(Tracked { state: State::Ours(_), .. }))
        };
        if marker.is_none() && !span.as_ref().is_some_and(is_ours) {
            return;
        }
        let mut fields = Fields::default();
        event.record(&mut fields);
        let message = fields.take_message();
        let message = message.as_deref().unwrap_or(event.metadata().name()).as_bytes();
        let extensions = span.as_ref().map(SpanRef::extensions);
        let ours = match extensions.as_ref().and_then(|it| it.get()) {
            Some(Tracked { state: State::Ours(open), .. }) => Some(open),
            _ => None,
        };
        let added = Annotation::Event(Name::inline(message), &fields.borrowed());
        marker.as_ref().or(ours).inspect(|innermost| innermost.annotate(added));
        if *event.metadata().level() == Level::ERROR {
            marker.iter().chain(ours).for_each(|it| it.annotate(Annotation::Failure(message)));
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = is_on().then(|| context.span(id)).flatten() else { return };
        self.decide(&span, false);
        let extensions = span.extensions();
        let Some(Tracked { fields, state }) = extensions.get() else { return };
        let (domain, name) = names(span.metadata());
        let mirror =
            mirror::is_active().then(|| Mirror::begin(domain, name, &fields.borrowed())).flatten();
        let frame = Entered::new(|ambient| match state {
            State::Ours(open) => open.enter(ambient),
            State::Theirs(context, _) => writer::enter(*context, ambient),
            _ => Token::NONE,
        });
        let _ = VISITS.try_with(|visits| {
            visits.borrow_mut().push(Visit { id: id.clone(), _frame: frame, mirror })
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let _ = VISITS.try_with(|visits| {
            let index = visits.borrow().iter().rposition(|visit| visit.id == *id)?;
            Some(visits.borrow_mut().remove(index))
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        self.decide(&span, true);
        // Dropping a span of ours ends it.
        let tracked = span.extensions_mut().remove::<Tracked>();
        if let Some(Tracked { fields, state: State::Theirs(context, Some(start)) }) = tracked
            && let Some(copy) =
                context.sampled.then(|| open(span.metadata(), &fields, start)).flatten()
        {
            let import = Annotation::Amendment(Amendment::Import(context, [0, 0]));
            writer::annotate_opened(copy.into_id(), import);
        }
    }
}
