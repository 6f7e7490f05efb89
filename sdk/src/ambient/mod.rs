//! The *ambient* span: the one that OpenTelemetry's SDK has as current on this thread.

#[cfg(feature = "opentelemetry")]
pub(crate) mod bridge;
#[cfg(feature = "opentelemetry")]
mod reader;

#[cfg(feature = "opentelemetry")]
pub use reader::*;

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

#[cfg(not(feature = "opentelemetry"))]
#[inline(always)]
pub(crate) fn is_known_absent() -> bool {
    current_id() == Some(0)
}
