//! The clock of markers: the TSC where the kernel itself trusts it, else the OS clock.
//!
//! On Arm, "TSC" stands for the generic timer's virtual counter.

pub use crate::sys::monotonic_ns;

/// The kernel's name for the TSC as a clock source.
pub const TSC_SOURCE: &str = if cfg!(target_arch = "aarch64") { "arch_sys_counter" } else { "tsc" };

/// Reads the TSC if `tsc`, else [`monotonic_ns`].
#[inline(always)]
pub fn ticks(tsc: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if tsc {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        return unsafe { core::arch::x86_64::_rdtsc() };
    }
    #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
    if tsc {
        let ticks;
        // As with `rdtsc`, no barrier: one would cost more than the few instructions that the read may pass.
        // SAFETY: Linux lets programs read the register, or else reads it for them.
        unsafe {
            core::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags))
        };
        return ticks;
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
    std::fs::read_to_string(SOURCE).is_ok_and(|name| name.trim_end() == TSC_SOURCE)
}
