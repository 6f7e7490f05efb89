//! Collects the kernels and copies that a process launches, from vendor libraries that are opened
//! at run time, and speaks NVTX in both directions.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use std::time::{Duration, Instant};

pub mod cuda;
#[cfg(feature = "linked")]
mod forwarder;
mod level_zero;
pub mod nvtx;

/// The name and folder of this crate and those beneath it, for the build of the injected library.
pub const SOURCES: [(&str, &str); 3] = [
    (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR")),
    kernspan_cuda_sys::SOURCE,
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
}

/// Waits until the records that vendor libraries have finished are in the pool, or `deadline`.
pub fn drain(deadline: Instant) {
    cuda::drain(deadline);
    level_zero::drain(deadline);
}

fn uuid_text(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}
