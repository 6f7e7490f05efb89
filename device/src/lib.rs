//! Collects the kernels and copies that a process launches on GPUs, through vendors' libraries that
//! are opened at run time. It also collects NVTX ranges, and emits markers as NVTX ranges.
//!
//! Each GPU API has a module that implements `vendor::Vendor`, and a row in `vendors`.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

mod calls;
mod common;
pub mod cuda;
mod entry_points;
mod fork;
#[cfg(feature = "linked")]
mod forwarder;
pub mod level_zero;
mod numbering;
pub mod nvtx;
pub mod opencl;
mod profiler_handover;
mod search;
mod tool_variable;
mod vendor;
mod vendors;

pub use tool_variable::{ToolVariable, with_ours_last};
pub use vendors::{checks, drain, share_drain, synchronize, tool_variables};

/// The name and folder of this crate and those beneath it, for the build of the injected library.
pub const SOURCES: [(&str, &str); 4] = [
    (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR")),
    kernspan_cuda_sys::SOURCE,
    kernspan_opencl_sys::SOURCE,
    level_zero_sys::SOURCE,
];

/// Records device work from now on, or from when the program first uses a device.
pub fn start() {
    #[cfg(feature = "linked")]
    {
        static INSTALLED: std::sync::Once = std::sync::Once::new();
        INSTALLED.call_once(forwarder::install);
    }
    vendors::start();
}
