//! Converts between kernspan's contexts and those of a version of the `opentelemetry` crate.
//!
//! Each version has types and a current span of its own. So the conversions are macros, which expand
//! once here, for the version that kernspan depends on, and once in a program that joins another.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan_probe::runtime::{Note, Topic};
use kernspan_probe::{Name, SpanContext, process, writer};

/// That of the `opentelemetry` crate in `Cargo.toml`.
const OWN_VERSION: &str = "0.33";

/// Joins the traces of a version of the `opentelemetry` crate other than kernspan's own, 0.33.
///
/// Call it first in `main`, with the program's own crates. Markers then become children of that
/// version's current span. With the second crate, `kernspan::layer()` also nests markers and
/// `tracing` spans as it does for its own version.
///
/// ```
/// kernspan::join_opentelemetry!(opentelemetry);
/// # #[cfg(feature = "tracing")]
/// kernspan::join_opentelemetry!(opentelemetry, tracing_opentelemetry); // or this
/// ```
///
/// Only the first call in a process counts.
#[macro_export]
macro_rules! join_opentelemetry {
    ($($opentelemetry:ident)::+ $(, $($tracing_opentelemetry:ident)::+)? $(,)?) => {{
        $crate::__opentelemetry!($($opentelemetry)::+);
        #[allow(unused_mut)]
        let mut bridge = $crate::__private::Bridge::new(current);
        $(
            $crate::__tracing_opentelemetry!($($tracing_opentelemetry)::+);
            bridge.layer = ::core::option::Option::Some(LAYER);
        )?
        $crate::__private::join_opentelemetry(bridge);
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __opentelemetry {
    ($($opentelemetry:tt)+) => {
        use $($opentelemetry)+ as __otel;
        use $($opentelemetry)+::trace::TraceContextExt as _;
        use $crate::__private::RawContext as __Raw;

        #[inline(never)]
        pub fn read_ids(ids: &__otel::trace::SpanContext, with_state: bool) -> Option<__Raw> {
            let trace_id = u128::from_be_bytes(ids.trace_id().to_bytes());
            let span_id = u64::from_be_bytes(ids.span_id().to_bytes());
            let context = __Raw::new(trace_id, span_id, false);
            let context = context.with_flags(ids.trace_flags().to_u8()).valid()?;
            let context = __Raw { remote: ids.is_remote(), ..context };
            if !with_state || *ids.trace_state() == __otel::trace::TraceState::default() {
                return Some(context);
            }
            Some($crate::__private::with_trace_state(context, ids.trace_state(), |it| it.header()))
        }

        #[inline(always)]
        pub fn read(context: &__otel::Context, with_state: bool) -> Option<__Raw> {
            context.has_active_span().then(|| read_ids(context.span().span_context(), with_state))?
        }

        #[inline(always)]
        pub fn current(with_state: bool) -> Option<__Raw> {
            __otel::Context::map_current(|context| read(context, with_state))
        }

        #[allow(dead_code)]
        pub fn write_ids(context: __Raw) -> __otel::trace::SpanContext {
            __otel::trace::SpanContext::new(
                __otel::trace::TraceId::from_bytes(context.trace_id().to_be_bytes()),
                __otel::trace::SpanId::from_bytes(context.span.to_be_bytes()),
                __otel::trace::TraceFlags::new(context.flags()),
                context.remote,
                context.tracestate().and_then(|it| it.parse().ok()).unwrap_or_default(),
            )
        }
    };
}

/// It goes after [`__opentelemetry!`].
#[doc(hidden)]
#[macro_export]
macro_rules! __tracing_opentelemetry {
    ($($tracing_opentelemetry:tt)+) => {
        pub const LAYER: $crate::__private::LayerBridge = {
            use $($tracing_opentelemetry)+::OpenTelemetrySpanExt as Ext;
            $crate::__private::LayerBridge {
                context_of: |span| read(&Ext::context(span), true),
                set_parent: |span, outer, parent| {
                    // The baggage comes along. Older versions keep it in the outer span alone.
                    let contexts = [__otel::Context::current(), Ext::context(outer)];
                    let base = contexts.iter().find(|it| it.has_active_span());
                    let base = base.unwrap_or(&contexts[0]);
                    let _ = Ext::set_parent(span, base.with_remote_span_context(write_ids(parent)));
                },
            }
        };
    };
}

/// kernspan's own version.
pub(crate) mod own {
    __opentelemetry!(opentelemetry);
    #[cfg(feature = "tracing")]
    __tracing_opentelemetry!(tracing_opentelemetry);
}

/// Another version.
pub struct Bridge {
    /// Its current span, with or without the `tracestate`.
    pub(crate) current: fn(bool) -> Option<SpanContext>,
    /// Its tracing-opentelemetry, if the program has named that.
    #[cfg(feature = "tracing")]
    pub layer: Option<LayerBridge>,
}

impl Bridge {
    /// One with no layer.
    pub fn new(current: fn(bool) -> Option<SpanContext>) -> Self {
        Self {
            current,
            #[cfg(feature = "tracing")]
            layer: None,
        }
    }
}

/// A version of tracing-opentelemetry.
#[cfg(feature = "tracing")]
#[derive(Clone, Copy)]
pub struct LayerBridge {
    /// The ids that it has given a span.
    pub context_of: fn(&tracing::Span) -> Option<SpanContext>,
    /// Gives the first span, which was made inside the second, this parent.
    pub set_parent: fn(&tracing::Span, &tracing::Span, SpanContext),
}

/// Our own version lends the members of a `tracestate`. Older ones can only make its header.
pub fn with_trace_state<T: 'static>(
    context: SpanContext,
    state: &T,
    header: impl FnOnce(&T) -> String,
) -> SpanContext {
    match (state as &dyn std::any::Any).downcast_ref::<opentelemetry::trace::TraceState>() {
        Some(own) => context.with_members(|| {
            own.into_iter().map(|(key, value)| (key.as_bytes(), value.as_bytes()))
        }),
        None => context.with_tracestate(header(state).as_bytes()),
    }
}

static JOINED: OnceLock<Bridge> = OnceLock::new();

pub(crate) fn joined() -> Option<&'static Bridge> {
    JOINED.get()
}

pub(super) fn set_joined(other: Bridge) {
    let _ = JOINED.set(other);
}

/// Has the engine look, once, whether the program traces with a version that it has not joined.
#[inline(always)]
pub(super) fn have_version_checked() {
    static IS_ASKED: AtomicBool = AtomicBool::new(false);
    if !IS_ASKED.load(Ordering::Relaxed) && process::is_attached() {
        IS_ASKED.store(true, Ordering::Relaxed);
        if joined().is_none() {
            report_version(false);
        }
    }
}

#[cold]
pub(crate) fn report_version(is_other_seen: bool) {
    writer::runtime_note(&Note {
        topic: Topic::OpenTelemetry,
        number: is_other_seen.into(),
        reason: Name::inline(OWN_VERSION.as_bytes()),
        detail: Name::inline(b""),
    });
}
