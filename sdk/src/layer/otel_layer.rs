//! Works with tracing-opentelemetry's layer: finds out whether it exports a span, so that none is
//! exported twice, and gives it markers as parents.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use kernspan_probe::{SpanContext, warn};
use tracing::dispatcher::{self, WeakDispatch};
use tracing::span::Id;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Registry;

use crate::ambient;
use crate::ambient::bridge::{self, LayerBridge, own};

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
    /// Whether that type has any such layer, or a boxed one that may be.
    is_possible: bool,
    seen: AtomicBool,
}

fn joined() -> Option<LayerBridge> {
    bridge::joined()?.layer
}

/// The ids that the OpenTelemetry layer has given a span. It starts the span.
pub(super) fn context_of(span: &tracing::Span) -> Option<SpanContext> {
    (joined().unwrap_or(own::LAYER).context_of)(span)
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
        self.is_possible = name.contains("OpenTelemetryLayer<") || name.contains("dyn ");
    }

    fn dispatch(&self) -> Option<Dispatch> {
        self.dispatch.get()?.upgrade()
    }

    fn is_there(&self) -> bool {
        self.named_in_type || self.seen.load(Ordering::Relaxed)
    }

    /// Asking makes the OpenTelemetry layer start the span, after which its parent cannot be set. So ask only
    /// when the OpenTelemetry layer would start it anyway: as it is entered, becomes a parent, or closes.
    pub fn exporter_of(&self, id: &Id, closing: bool) -> Exporter {
        let dispatch = self.dispatch();
        let of_own_version = dispatch.as_ref().and_then(|dispatch| {
            Some(own::read(&tracing_opentelemetry::get_otel_context(id, dispatch)?, true))
        });
        let of_joined_version = || {
            let layer = joined().filter(|_| !closing)?;
            Some((layer.context_of)(&handle(dispatch.as_ref()?, id)?))
        };
        match of_own_version.or_else(of_joined_version) {
            Some(Some(ids)) => {
                self.seen.store(true, Ordering::Relaxed);
                return Exporter::OtelLayer(Some(ids));
            }
            // With a tracer that does nothing, its spans have no ids and go nowhere.
            Some(None) => return Exporter::Kernspan,
            // An OpenTelemetry layer that saw the span close before us has already forgotten it.
            None if closing && self.is_there() => return Exporter::OtelLayer(None),
            None if !self.named_in_type => return Exporter::Kernspan,
            None => {}
        }
        static REPORTED: Once = Once::new();
        if joined().is_none() {
            REPORTED.call_once(|| bridge::report_version(true));
        }
        Exporter::OtelLayer(None)
    }

    /// A handle for a span that has just been entered, if the program may still move it to another trace.
    /// The versions that allow that do not make it OpenTelemetry's current span.
    pub fn if_movable(&self, id: &Id) -> Option<tracing::Span> {
        joined().filter(|_| ambient::current_id() == Some(0))?;
        handle(&self.dispatch()?, id)
    }

    /// Makes `parent` that of a span which has just been made. The program can still set another.
    pub fn set_parent(&self, id: &Id, parent: SpanContext) {
        if !self.is_possible {
            return;
        }
        match self.dispatch().and_then(|dispatch| handle(&dispatch, id)) {
            Some(span) => {
                let layer = joined().unwrap_or(own::LAYER);
                (layer.set_parent)(&span, &tracing::Span::current(), parent);
                if self.is_there() && crate::SpanContext::current().is_some_and(|it| it.0 == parent)
                {
                    crate::span::pin_current();
                }
            }
            None if self.is_there() => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    warn(
                        "while a scoped `tracing` subscriber is in use, spans of tracing-opentelemetry \
                         cannot become children of markers; set a global one, with `.init()`",
                    );
                });
            }
            None => {}
        }
    }
}

/// A handle for a span that is not closing. `tracing` makes one only for the current span, so the span
/// is entered for a moment in the registry alone, which no layer sees.
///
/// `None` if the thread's default subscriber is another, or is hidden. A scoped one is, while it makes a span.
fn handle(dispatch: &Dispatch, id: &Id) -> Option<tracing::Span> {
    let registry = dispatch.downcast_ref::<Registry>()?;
    let is_ours = |it: &Dispatch| it.downcast_ref().is_some_and(|it| std::ptr::eq(it, registry));
    dispatcher::get_default(is_ours).then_some(())?;
    registry.enter(id);
    let span = tracing::Span::current();
    registry.exit(id);
    // One that is entered further out already does not become current again.
    (span.id().as_ref() == Some(id)).then_some(span)
}
