//! Reads OpenTelemetry's current span, at any point in a thread's life.

use std::cell::Cell;

use kernspan_probe::SpanContext;
use kernspan_probe::writer::SiteThread;
use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;

use super::bridge::{self, Bridge, own};

/// OpenTelemetry panics if its thread-local is read after it has been destroyed, which a marker
/// in another thread-local's destructor would do.
#[derive(Clone, Copy)]
enum OtelState {
    Untouched,
    Alive,
    /// Another version's is alive too.
    Joined,
    Destroyed,
}

/// Made after their thread-local, so destroyed before it.
struct Sentinel;

impl Drop for Sentinel {
    fn drop(&mut self) {
        set_state(OtelState::Destroyed);
    }
}

thread_local! {
    static OTEL_STATE: Cell<OtelState> = const { Cell::new(OtelState::Untouched) };
    static SITE_THREAD: Cell<SiteThread> = const { Cell::new(SiteThread::CLOSED) };
    static SENTINEL: Sentinel = const { Sentinel };
    static JOINED_SENTINEL: Sentinel = const { Sentinel };
}

#[inline(always)]
pub(crate) fn current() -> Option<SpanContext> {
    bridge::have_version_checked();
    look(true)
}

#[inline(always)]
fn look(with_state: bool) -> Option<SpanContext> {
    match OTEL_STATE.get() {
        OtelState::Alive => own::current(with_state),
        OtelState::Joined => look_at_both(with_state),
        OtelState::Destroyed => None,
        OtelState::Untouched => kernspan_probe::keeping_errno(first_look),
    }
}

#[inline(never)]
fn look_at_both(with_state: bool) -> Option<SpanContext> {
    let own = own::current(with_state);
    bridge::joined().and_then(|other| (other.current)(with_state)).or(own)
}

/// The current span's id, or zero for none. `None` if only [`current`] can tell.
#[inline(always)]
pub(crate) fn current_id() -> Option<u64> {
    let id = |context: &Context| match context.has_active_span() {
        true => u64::from_be_bytes(context.span().span_context().span_id().to_bytes()),
        false => 0,
    };
    #[cold]
    fn joined_id() -> Option<u64> {
        let id = || look_at_both(false).map_or(0, |it| it.span);
        matches!(OTEL_STATE.get(), OtelState::Joined).then(id)
    }
    match OTEL_STATE.get() {
        OtelState::Alive => Some(Context::map_current(id)),
        _ => joined_id(),
    }
}

/// This thread while its state is `Alive`, which spares a call site one check.
#[inline(always)]
pub(crate) fn site_thread() -> SiteThread {
    SITE_THREAD.get()
}

#[inline(always)]
pub(crate) fn open_to_sites() {
    if matches!(OTEL_STATE.get(), OtelState::Alive) {
        SITE_THREAD.set(SiteThread::current());
    }
}

/// Whether [`current_id`] is zero. Only for a thread that [`site_thread`] has found open.
#[inline(always)]
pub(crate) fn is_absent() -> bool {
    !Context::map_current(Context::has_active_span)
}

fn set_state(state: OtelState) {
    SITE_THREAD.set(SiteThread::CLOSED);
    OTEL_STATE.set(state);
}

/// Whether OpenTelemetry wants no telemetry from this thread now, or has gone from it.
#[cfg(feature = "tracing")]
pub(crate) fn is_suppressed() -> bool {
    if matches!(OTEL_STATE.get(), OtelState::Untouched) {
        kernspan_probe::keeping_errno(first_look);
    }
    matches!(OTEL_STATE.get(), OtelState::Destroyed) || Context::is_current_telemetry_suppressed()
}

/// [`current`] for the other copies of the probe.
#[cfg(all(feature = "session", target_os = "linux"))]
pub(crate) extern "C" fn shared(with_state: bool) -> SpanContext {
    kernspan_probe::contain_panic(|| look(with_state)).unwrap_or_default()
}

#[cold]
fn first_look() -> Option<SpanContext> {
    set_state(OtelState::Destroyed);
    // Their thread-local may be gone already, and only a panic would tell.
    if kernspan_probe::thread_is_ending() {
        return None;
    }
    let (sentinel, state) = match bridge::joined() {
        Some(_) => (&JOINED_SENTINEL, OtelState::Joined),
        None => (&SENTINEL, OtelState::Alive),
    };
    let span = std::panic::catch_unwind(|| look_at_both(true)).ok()?;
    if sentinel.try_with(|_| ()).is_ok() {
        set_state(state);
    }
    span
}

/// What `join_opentelemetry!` calls. Other threads that have had a marker go on as they were.
pub fn join(other: Bridge) {
    bridge::set_joined(other);
    if matches!(OTEL_STATE.get(), OtelState::Alive) {
        set_state(OtelState::Untouched);
    }
}
