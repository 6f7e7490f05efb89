//! The `tracing` layer.

mod fields;
mod otel_layer;
mod tracked;
mod visits;

use kernspan_probe::writer::{self, Annotation, OpenSpan, Start};
use kernspan_probe::{Name, SpanContext, process};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, Registry, SpanRef};

use crate::ambient;
use crate::context::{Sealed, context_from};
use crate::domain::is_on;
use crate::mirror::{self, Mirror};
use fields::Fields;
use otel_layer::OtelLayer;
use tracked::{State, Tracked, names};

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

/// Whether a span may come of delivering spans, and so would make more to deliver without end. Our
/// own threads suppress telemetry, but a program's exporter may run its transport anywhere.
fn is_of_an_exporter(target: &str) -> bool {
    let library = target.split([':', '-']).next().unwrap_or_default();
    matches!(library, "h2" | "hyper" | "hyper_util" | "reqwest" | "rustls" | "tonic" | "tower")
        || matches!(library, "opentelemetry" | "opentelemetry_otlp" | "opentelemetry_sdk")
        || target.starts_with("tokio_util::codec")
        || ambient::is_suppressed()
}

impl TracingLayer {
    fn decide<S: for<'a> LookupSpan<'a>>(&self, span: &SpanRef<'_, S>, closing: bool) {
        if !matches!(span.extensions().get(), Some(Tracked { state: State::Undecided(_), .. })) {
            return;
        }
        // The OpenTelemetry layer takes the span's lock, so we must not hold it.
        let exporter = self.otel_layer.exporter_of(&span.id(), closing);
        if let Some(tracked @ Tracked { state: State::Undecided(_), .. }) =
            span.extensions_mut().get_mut()
        {
            tracked.decide(exporter, span.metadata());
        }
    }

    fn context_of<S: for<'a> LookupSpan<'a>>(&self, span: &SpanRef<'_, S>) -> Option<SpanContext> {
        self.decide(span, false);
        span.extensions().get::<Tracked>()?.context()
    }

    /// The parent of a new span, for kernspan and for the OpenTelemetry layer alike.
    fn place<S: for<'a> LookupSpan<'a>>(
        &self,
        span: &SpanRef<'_, S>,
        is_contextual: bool,
        fields: &Fields,
    ) -> Option<Start> {
        visits::follow_move();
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
        // That layer knows only of its own spans. A marker around a whole server must not put all
        // its requests in one trace.
        if let Some(parent) = start.parent.filter(|it| writer::is_in_request(it) && !is_theirs(it))
            && !fields.begin_a_request()
        {
            self.otel_layer.set_parent(&span.id(), parent);
        }
        Some(start)
    }
}

impl Sealed for tracing::Span {
    fn parent_context(&self) -> Option<crate::SpanContext> {
        visits::follow_move();
        let context = self.with_subscriber(|(id, dispatch)| {
            let ours =
                dispatch.downcast_ref::<TracingLayer>().zip(dispatch.downcast_ref::<Registry>());
            ours.and_then(|(layer, registry)| layer.context_of(&registry.span(id)?))
        });
        context_from(context?.or_else(|| otel_layer::context_of(self))?)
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
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        let place = || self.place(&span, attributes.is_contextual(), &fields);
        let state = process::is_recording()
            .then(place)
            .flatten()
            .map_or(State::Unrecorded, State::Undecided);
        span.extensions_mut().replace(Tracked { fields, state });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = is_on().then(|| context.span(id)).flatten() else { return };
        // A field's `Debug` may itself use `tracing`, so it runs outside the lock.
        let mut added = Fields::default();
        values.record(&mut added);
        visits::mirror(id, Annotation::Fields(&added.borrowed()));
        if let Some(tracked) = span.extensions_mut().get_mut::<Tracked>() {
            tracked.ours().inspect(|open| open.annotate(Annotation::Fields(&added.borrowed())));
            tracked.fields.merge(added);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if !process::is_recording() {
            return;
        }
        let is_for_marker = event.is_contextual() && !is_of_an_exporter(event.metadata().target());
        if is_for_marker {
            visits::follow_move();
        }
        let span = context.event_span(event);
        let of_span = span.as_ref().and_then(|span| self.context_of(span));
        let marker =
            is_for_marker.then(|| OpenSpan::current(ambient::current().as_ref())).flatten();
        let marker = marker.filter(|it| it.is_marker() && it.context() != of_span);
        let is_ours =
            |span: &SpanRef<'_, S>| span.extensions().get().and_then(Tracked::ours).is_some();
        if marker.is_none() && !span.as_ref().is_some_and(is_ours) {
            return;
        }
        let mut fields = Fields::default();
        event.record(&mut fields);
        let message = fields.take_message();
        let message = message.as_deref().unwrap_or(event.metadata().name()).as_bytes();
        let extensions = span.as_ref().map(SpanRef::extensions);
        let ours = extensions.as_ref().and_then(|it| it.get()).and_then(Tracked::ours);
        let added = Annotation::Event(Name::inline(message), &fields.borrowed());
        marker.as_ref().or(ours).inspect(|innermost| innermost.annotate(added));
        if *event.metadata().level() == Level::ERROR {
            marker.iter().chain(ours).for_each(|it| it.annotate(Annotation::Failure(message)));
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = is_on().then(|| context.span(id)).flatten() else { return };
        visits::follow_move();
        self.decide(&span, false);
        let extensions = span.extensions();
        let Some(tracked) = extensions.get::<Tracked>() else { return };
        let (domain, name) = names(span.metadata());
        let begin = || Mirror::begin(domain, name, &tracked.fields.borrowed());
        let (mirror, frame) = (mirror::is_active().then(begin).flatten(), tracked.enter());
        let is_theirs = matches!(tracked.state, State::Theirs(..));
        let movable = is_theirs.then(|| self.otel_layer.if_movable(id)).flatten();
        visits::begin(id.clone(), frame, mirror, movable);
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        visits::end(id);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        self.decide(&span, true);
        let tracked = span.extensions_mut().remove::<Tracked>();
        tracked.into_iter().for_each(|tracked| tracked.end(span.metadata()));
    }
}
