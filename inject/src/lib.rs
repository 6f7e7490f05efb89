//! The entry points of `libkernspan.so`, which `kernspan run` has programs load. The build script
//! of `kernspan-cli` turns this crate into that library.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use std::ffi::c_int;

use kernspan_cuda_sys::nvtx::GetExportTable;
use kernspan_device::{cuda, nvtx};
use kernspan_itt::collector;

/// The name and folder of each crate of ours that goes into the library, this one first.
pub fn sources() -> Vec<(&'static str, &'static str)> {
    let this = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));
    [[this, kernspan_itt::SOURCE, kernspan_probe::SOURCE], kernspan_device::SOURCES].concat()
}

/// What ITT looks for in a collector.
///
/// # Safety
///
/// As for [`collector::api_init`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __itt_api_init(global: *mut collector::Global, groups: u32) {
    // SAFETY: the caller's promise is the same.
    unsafe { collector::api_init(global, groups) }
}

/// What the CUDA driver looks for in a tool.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    cuda::initialize_injection()
}

/// What NVTX looks for in a tool.
///
/// # Safety
///
/// As for [`nvtx::collector::initialize_injection`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(get_table: Option<GetExportTable>) -> c_int {
    // SAFETY: the caller's promise is the same.
    unsafe { nvtx::collector::initialize_injection(get_table) }
}
