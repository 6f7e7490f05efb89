//! The *ambient* span: the one that OpenTelemetry's SDK has as current on this thread.

#[cfg(feature = "opentelemetry")]
pub(crate) mod bridge;
#[cfg(feature = "opentelemetry")]
mod reader;

#[cfg(feature = "opentelemetry")]
pub use reader::*;

#[cfg(not(feature = "opentelemetry"))]
pub(crate) use of_the_host::*;

/// A plugin or the C library has no OpenTelemetry of its own, but the program that loads it may.
#[cfg(not(feature = "opentelemetry"))]
mod of_the_host {
    pub(crate) use kernspan_probe::process::ambient as current;
    use kernspan_probe::process::ambient_id;
    use kernspan_probe::writer::SiteThread;

    #[inline(always)]
    pub(crate) fn current_id() -> Option<u64> {
        Some(ambient_id())
    }

    #[inline(always)]
    pub(crate) fn site_thread() -> SiteThread {
        SiteThread::current()
    }

    #[inline(always)]
    pub(crate) fn open_to_sites() {}

    #[inline(always)]
    pub(crate) fn is_absent() -> bool {
        ambient_id() == 0
    }
}
