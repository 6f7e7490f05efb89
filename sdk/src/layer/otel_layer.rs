//! Detects whether tracing-opentelemetry's layer exports a span, so that it is not exported twice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use kernspan_probe::{SpanContext, warn};
use tracing::Dispatch;
use tracing::dispatcher::WeakDispatch;
use tracing::span::Id;

use crate::ambient;

pub(super) enum Exporter {
    Kernspan,
    /// With the span's ids there, if we can see them.
    OtelLayer(Option<SpanContext>),
}

#[derive(Debug, Default)]
pub(super) struct OtelLayer {
    dispatch: OnceLock<WeakDispatch>,
    /// Whether the subscriber's type shows such a layer that gets every span.
    named_in_type: bool,
    seen: AtomicBool,
}

impl OtelLayer {
    pub fn set_dispatch(&self, dispatch: &Dispatch) {
        self.dispatch.get_or_init(|| dispatch.downgrade());
    }

    /// The type's name is the only trace of a layer from another version of the crate.
    pub fn look_in<Subscriber>(&mut self) {
        let name = std::any::type_name::<Subscriber>();
        self.named_in_type =
            name.contains("Layered<tracing_opentelemetry::layer::OpenTelemetryLayer<");
    }

    /// Asking makes the OpenTelemetry layer start the span, after which its parent cannot be set. So ask only
    /// when the OpenTelemetry layer would start it anyway: as it is entered, becomes a parent, or closes.
    pub fn exporter_of(&self, id: &Id, closing: bool) -> Exporter {
        let dispatch = self.dispatch.get().and_then(WeakDispatch::upgrade);
        if let Some(context) =
            dispatch.and_then(|dispatch| tracing_opentelemetry::get_otel_context(id, &dispatch))
        {
            self.seen.store(true, Ordering::Relaxed);
            // With a tracer that does nothing, its spans have no ids and go nowhere.
            return ambient::span_of(&context)
                .map_or(Exporter::Kernspan, |ids| Exporter::OtelLayer(Some(ids)));
        }
        // An OpenTelemetry layer that saw the span close before us has already forgotten it.
        if closing && (self.named_in_type || self.seen.load(Ordering::Relaxed)) {
            return Exporter::OtelLayer(None);
        }
        if !self.named_in_type {
            return Exporter::Kernspan;
        }
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            warn(
                "this program's tracing-opentelemetry is not version 0.34, so markers cannot join \
                 its traces; use that version, or give markers its traceparent as their parent",
            );
        });
        Exporter::OtelLayer(None)
    }
}
