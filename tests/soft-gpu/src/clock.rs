//! The host clock and the device timer.

use std::sync::LazyLock;

/// The device timer differs from the host clock in rate and origin, as a real one does, so that a
/// tool that forgets to convert gets wrong times.
pub const NS_PER_TICK: u64 = 10;
const TICKS_AT_HOST_ZERO: u64 = 1 << 40;

pub const TIMER_HZ: u64 = 1_000_000_000 / NS_PER_TICK;

/// How wide the timer is.
pub static TIMER_BITS: LazyLock<u32> = LazyLock::new(|| {
    let given = std::env::var(crate::TIMER_BITS_VARIABLE).ok().and_then(|bits| bits.parse().ok());
    given.unwrap_or(60).clamp(8, 60)
});

/// `CLOCK_MONOTONIC_RAW`, which PTI takes a driver's host time to be.
pub fn host_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid timespec to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn ticks_at(host_ns: u64) -> u64 {
    (host_ns / NS_PER_TICK + TICKS_AT_HOST_ZERO) % (1 << *TIMER_BITS)
}
