//! The sources of spans other than the program's own markers.

/// Records ITT, NVTX and device work from now on.
pub fn start_collectors() {
    #[cfg(feature = "opentelemetry")]
    kernspan_probe::process::share_ambient(crate::ambient::shared);
    #[cfg(feature = "itt")]
    {
        use std::sync::atomic::{AtomicBool, Ordering};

        // By a second time, PTI may have named itself as the collector.
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        if !IS_INSTALLED.swap(true, Ordering::Relaxed)
            && let Err(reason) = kernspan_itt::forwarder::install()
        {
            kernspan_probe::warn(format_args!("ITT tasks are not traced: {reason}"));
        }
    }
    #[cfg(feature = "gpu")]
    kernspan_device::start();
}
