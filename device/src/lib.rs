//! Collects the kernels and copies that a process launches, from vendor libraries that are opened
//! at run time, and speaks NVTX in both directions.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use kernspan_probe::{contain_panic, process};

mod calls;
pub mod cuda;
mod fork;
#[cfg(feature = "linked")]
mod forwarder;
pub mod level_zero;
mod numbering;
pub mod nvtx;
pub mod opencl;
mod rivals;
mod search;

/// The name and folder of this crate and those beneath it, for the build of the injected library.
pub const SOURCES: [(&str, &str); 4] = [
    (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR")),
    kernspan_cuda_sys::SOURCE,
    kernspan_opencl_sys::SOURCE,
    level_zero_sys::SOURCE,
];

/// How long a vendor library's last records may hold up the program's exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Records device work from now on, or from when the program first uses a device.
pub fn start() {
    #[cfg(feature = "linked")]
    forwarder::install();
    cuda::start_if_initialised();
    level_zero::start();
    opencl::report_missed_start();
}

/// Waits until the records that vendor libraries have finished are in the pool, or `deadline`.
pub fn drain(deadline: Instant) {
    drain_this_copy(deadline);
    process::drain(deadline.saturating_duration_since(Instant::now()));
}

/// Waits until the devices have done the work that the program has given them.
pub fn synchronize() {
    cuda::synchronize();
    synchronize_this_copy();
    process::synchronize();
}

extern "C" fn synchronize_this_copy() {
    contain_panic(level_zero::synchronize);
    contain_panic(opencl::synchronize);
}

fn drain_this_copy(deadline: Instant) {
    cuda::drain(deadline);
    level_zero::drain(deadline);
    opencl::drain(deadline);
}

/// For the injected library, whose vendor libraries the SDK's copy of this crate must drain too.
pub fn share_drain() {
    extern "C" fn drain_within(nanoseconds: u64) {
        contain_panic(|| drain_this_copy(Instant::now() + Duration::from_nanos(nanoseconds)));
    }
    process::on_drain(drain_within);
    process::on_synchronize(synchronize_this_copy);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An array that C has passed, which is empty if it cannot be one.
///
/// # Safety
///
/// `first` must be null, or point at `count` values.
unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    let is_possible = !first.is_null()
        && first.is_aligned()
        && count.checked_mul(size_of::<T>()).is_some_and(|bytes| isize::try_from(bytes).is_ok());
    // SAFETY: the caller vouches for what the checks leave.
    if is_possible { unsafe { std::slice::from_raw_parts(first, count) } } else { &[] }
}

/// The clock that CUPTI and PTI stamp with unless they are given another.
extern "C" fn wall_clock_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn uuid_text(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

/// One end of a copy. The host's memory need not have been allocated by the driver.
#[derive(Clone, Copy)]
enum Memory {
    Host,
    Device,
    Shared,
}

impl Memory {
    fn copy_to(self, destination: Self) -> &'static str {
        const NAMES: [[&str; 3]; 3] = [
            ["copy H2H", "copy H2D", "copy H2S"],
            ["copy D2H", "copy D2D", "copy D2S"],
            ["copy S2H", "copy S2D", "copy S2S"],
        ];
        NAMES[self as usize][destination as usize]
    }
}
