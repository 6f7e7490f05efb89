//! The clock of markers: the TSC where the kernel itself trusts it, else the OS clock.

pub use crate::sys::monotonic_ns;

/// Reads the TSC if `tsc`, else [`monotonic_ns`].
#[inline(always)]
pub fn ticks(tsc: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if tsc {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        return unsafe { core::arch::x86_64::_rdtsc() };
    }
    let _ = tsc;
    monotonic_ns()
}

/// Nanoseconds since the Unix epoch.
pub fn wall_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// Whether markers may use the TSC.
///
/// When it is the kernel's clock source it is synchronised between cores, and
/// `CLOCK_MONOTONIC_RAW`, which device records use, is an exactly linear function of it.
pub fn tsc_is_reliable() -> bool {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    cfg!(target_arch = "x86_64") && std::fs::read(SOURCE).is_ok_and(|name| name == b"tsc\n")
}
