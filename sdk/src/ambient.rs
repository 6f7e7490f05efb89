//! The *ambient* span: the one that OpenTelemetry's SDK has as current on this thread.

#[cfg(feature = "opentelemetry")]
pub(crate) use with_opentelemetry::*;

/// A plugin or the C library has no OpenTelemetry of its own, but the program that loads it may.
#[cfg(not(feature = "opentelemetry"))]
#[inline(always)]
pub(crate) fn current() -> Option<kernspan_probe::SpanContext> {
    kernspan_probe::process::ambient()
}

#[cfg(not(feature = "opentelemetry"))]
#[inline(always)]
pub(crate) fn current_id() -> Option<u64> {
    Some(kernspan_probe::process::ambient_id())
}

#[cfg(feature = "opentelemetry")]
mod with_opentelemetry {
    use std::cell::Cell;

    use kernspan_probe::SpanContext;
    use opentelemetry::Context;
    use opentelemetry::trace::TraceContextExt;

    /// OpenTelemetry panics if its thread-local is read after it has been destroyed, which a marker
    /// in another thread-local's destructor would do.
    #[derive(Clone, Copy)]
    enum OtelState {
        Untouched,
        Alive,
        Destroyed,
    }

    /// Made after their thread-local, so destroyed before it.
    struct Sentinel;

    impl Drop for Sentinel {
        fn drop(&mut self) {
            OTEL_STATE.set(OtelState::Destroyed);
        }
    }

    thread_local! {
        static OTEL_STATE: Cell<OtelState> = const { Cell::new(OtelState::Untouched) };
        static SENTINEL: Sentinel = const { Sentinel };
    }

    #[inline(always)]
    pub(crate) fn current() -> Option<SpanContext> {
        match OTEL_STATE.get() {
            OtelState::Alive => Context::map_current(span_of),
            OtelState::Destroyed => None,
            OtelState::Untouched => first_look(),
        }
    }

    /// The current span's id, or zero for none. `None` if only [`current`] can tell.
    #[inline(always)]
    pub(crate) fn current_id() -> Option<u64> {
        let id = |context: &Context| match context.has_active_span() {
            true => u64::from_be_bytes(context.span().span_context().span_id().to_bytes()),
            false => 0,
        };
        matches!(OTEL_STATE.get(), OtelState::Alive).then(|| Context::map_current(id))
    }

    /// [`current`] for the other copies of the probe.
    #[cfg(all(feature = "session", target_os = "linux"))]
    pub(crate) extern "C" fn shared(with_state: bool) -> SpanContext {
        let look = || match OTEL_STATE.get() {
            OtelState::Alive if !with_state => Context::map_current(|context| read(context, false)),
            _ => current(),
        };
        kernspan_probe::contain_panic(look).unwrap_or_default()
    }

    #[cold]
    fn first_look() -> Option<SpanContext> {
        OTEL_STATE.set(OtelState::Destroyed);
        // Their thread-local may be gone already, and only a panic would tell.
        if kernspan_probe::keeping_errno(kernspan_probe::thread_is_ending) {
            return None;
        }
        let span = std::panic::catch_unwind(|| Context::map_current(span_of)).ok()?;
        if SENTINEL.try_with(|_| ()).is_ok() {
            OTEL_STATE.set(OtelState::Alive);
        }
        span
    }

    #[inline(always)]
    pub(crate) fn span_of(context: &Context) -> Option<SpanContext> {
        read(context, true)
    }

    #[inline(always)]
    fn read(context: &Context, with_state: bool) -> Option<SpanContext> {
        if !context.has_active_span() {
            return None;
        }
        let span = context.span();
        let ids = span.span_context();
        let trace_id = u128::from_be_bytes(ids.trace_id().to_bytes());
        let span_id = u64::from_be_bytes(ids.span_id().to_bytes());
        let context = SpanContext::new(trace_id, span_id, false);
        let context = context.with_flags(ids.trace_flags().to_u8()).valid()?;
        let context = SpanContext { remote: ids.is_remote(), ..context };
        if !with_state || ids.trace_state().into_iter().len() == 0 {
            return Some(context);
        }
        Some(context.with_members(|| {
            ids.trace_state().into_iter().map(|(key, value)| (key.as_bytes(), value.as_bytes()))
        }))
    }
}
