//! Small helpers that the vendors' modules share.

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kernspan_probe::setting::{self, GpuMode};
use kernspan_probe::{DeviceApi, warn};

/// How long a vendor library's last records may delay the program's exit.
pub(crate) fn exit_deadline() -> Instant {
    Instant::now() + Duration::from_secs(2)
}

pub(crate) fn warn_host_only(api: DeviceApi, reason: &str) {
    warn(format_args!("{} work is not traced, only host spans: {reason}", api.info().title));
}

/// For an API that has no way to time steps, when the program first uses it.
pub(crate) fn explain_lack_of_steps(api: DeviceApi) {
    if matches!(GpuMode::of_process(), GpuMode::Steps | GpuMode::Auto) {
        setting::complain(format_args!(
            "{} work is traced kernel by kernel, as with --gpu kernels: only CUDA has a cheaper way",
            api.info().title
        ));
    }
}

pub(crate) fn is_off() -> bool {
    GpuMode::of_process() == GpuMode::Off
}

/// # Safety
///
/// `name` must be null or a C string.
pub(crate) unsafe fn c_name<'a>(name: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise is the same.
    if name.is_null() { b"(unnamed)" } else { unsafe { CStr::from_ptr(name) }.to_bytes() }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An array that C has passed, which is empty if it cannot be one.
///
/// # Safety
///
/// `first` must be null, or point at `count` values.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    let is_possible = !first.is_null()
        && first.is_aligned()
        && count.checked_mul(size_of::<T>()).is_some_and(|bytes| isize::try_from(bytes).is_ok());
    // SAFETY: the caller vouches for what the checks leave.
    if is_possible { unsafe { std::slice::from_raw_parts(first, count) } } else { &[] }
}

/// The default clock of CUPTI and PTI.
pub(crate) extern "C" fn wall_clock_ns() -> u64 {
    kernspan_probe::clock::wall_ns()
}

pub(crate) fn uuid_text(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

/// One end of a copy. The host's memory need not have been allocated by the driver.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Host,
    Device,
    Shared,
}

impl Memory {
    pub(crate) fn copy_to(self, destination: Self) -> &'static str {
        const NAMES: [[&str; 3]; 3] = [
            ["copy H2H", "copy H2D", "copy H2S"],
            ["copy D2H", "copy D2D", "copy D2S"],
            ["copy S2H", "copy S2D", "copy S2S"],
        ];
        NAMES[self as usize][destination as usize]
    }
}
