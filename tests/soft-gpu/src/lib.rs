//! A software GPU: a Level Zero driver that runs under Intel's real loader and real PTI.
//!
//! Name the shared library in `ZE_ENABLE_ALT_DRIVERS`. Each queue and immediate command list has a
//! worker thread that runs its commands in order. Copies and fills are real. Modules are ignored,
//! and a kernel is chosen by its name:
//!
//! | Name | Arguments (buffers of `f32`, sizes as `u32`) | Effect |
//! |---|---|---|
//! | `matmul` | `a, b, out, m, k, n` | `out = a × b`; row-major, `m×k` by `k×n` |
//! | `vector_add` | `a, b, out, len` | `out = a + b` |
//! | `add_bias` | `x, bias, rows, columns` | adds `bias` to each row of `x` |
//! | `relu` | `x, len` | clamps `x` at zero |
//! | `softmax` | `x, rows, columns` | normalises each row of `x` |
//! | `spin`, `spin_*` | `nanoseconds` as `u64` | lasts at least that long |
//! | any other | any | nothing |
//!
//! A launch whose buffers are too small is refused when it is appended. Group counts are ignored.
//! `ZE_AFFINITY_MASK`, a list of device numbers, is read at the first initialisation.
//!
//! A copy of the library whose file name has `npu` in it is a second driver, whose devices are NPUs.

mod api;
mod builtins;
mod clock;
mod command;
mod engine;
mod ffi;
mod log;
mod memory;
mod signal;
mod tables;

pub use log::{LogEntry, OperationKind};

/// The variable that sets the number of devices, from 1 (the default) to 64.
pub const DEVICES_VARIABLE: &str = "SOFT_GPU_DEVICES";

/// The variable that sets how many bits the timer has, from 8 to 60 (the default). It ticks every 10 ns.
pub const TIMER_BITS_VARIABLE: &str = "SOFT_GPU_TIMER_BITS";

/// The variable that names a file, to which a [`LogEntry`] is appended for each operation.
pub const LOG_VARIABLE: &str = "SOFT_GPU_LOG";

/// Locks a mutex even after a panic, which has already been reported as an error code.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
