//! Collects the kernels and copies that a process launches, from vendor libraries that are opened
//! at run time.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use std::time::Instant;

mod level_zero;

/// Records device work from now on, or from when the program first uses a device.
pub fn start() {
    level_zero::start();
}

/// Waits until the records that vendor libraries have finished are in the pool, or `deadline`.
pub fn drain(deadline: Instant) {
    level_zero::drain(deadline);
}
