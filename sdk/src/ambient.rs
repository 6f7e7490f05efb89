//! The span that OpenTelemetry has as current on this thread.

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
    Some(current().map_or(0, |context| context.span))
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
    enum Theirs {
        Untouched,
        Alive,
        Destroyed,
    }

    /// Made after their thread-local, so destroyed before it.
    struct Sentinel;

    impl Drop for Sentinel {
        fn drop(&mut self) {
            THEIRS.set(Theirs::Destroyed);
        }
    }

    thread_local! {
        static THEIRS: Cell<Theirs> = const { Cell::new(Theirs::Untouched) };
        static SENTINEL: Sentinel = const { Sentinel };
    }

    #[inline(always)]
    pub(crate) fn current() -> Option<SpanContext> {
        match THEIRS.get() {
            Theirs::Alive => Context::map_current(span_of),
            Theirs::Destroyed => None,
            Theirs::Untouched => first_look(),
        }
    }

    /// The current span's id, or zero for none. `None` if only [`current`] can tell.
    #[inline(always)]
    pub(crate) fn current_id() -> Option<u64> {
        let id = |context: &Context| match context.has_active_span() {
            true => u64::from_be_bytes(context.span().span_context().span_id().to_bytes()),
            false => 0,
        };
        matches!(THEIRS.get(), Theirs::Alive).then(|| Context::map_current(id))
    }

    #[cold]
    fn first_look() -> Option<SpanContext> {
        THEIRS.set(Theirs::Destroyed);
        // Theirs may be gone already, and only a panic would tell.
        if kernspan_probe::keeping_errno(kernspan_probe::thread_is_ending) {
            return None;
        }
        let span = std::panic::catch_unwind(|| Context::map_current(span_of)).ok()?;
        if SENTINEL.try_with(|_| ()).is_ok() {
            THEIRS.set(Theirs::Alive);
        }
        span
    }

    #[inline(always)]
    pub(crate) fn span_of(context: &Context) -> Option<SpanContext> {
        if !context.has_active_span() {
            return None;
        }
        let span = context.span();
        let ids = span.span_context();
        let trace_id = u128::from_be_bytes(ids.trace_id().to_bytes());
        let span_id = u64::from_be_bytes(ids.span_id().to_bytes());
        let context = SpanContext::new(trace_id, span_id, ids.is_sampled());
        SpanContext { remote: ids.is_remote(), ..context }.valid()
    }
}
