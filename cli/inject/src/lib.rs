//! The entry points of the library that `kernspan run` has programs load. The build script of
//! `kernspan-cli` turns this crate into that library.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use std::ffi::{c_int, c_void};

use kernspan_cuda_sys::nvtx::GetExportTable;
use kernspan_cuda_sys::nvtx_payload::ModuleInfo;
use kernspan_device::{cuda, level_zero, nvtx, opencl};
use kernspan_itt::collector;
use kernspan_probe::contain_panic;

/// The name and folder of each crate of ours that goes into the library, this one first.
pub fn sources() -> Vec<(&'static str, &'static str)> {
    let this = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));
    [&[this, kernspan_itt::SOURCE, kernspan_probe::SOURCE][..], &kernspan_device::SOURCES].concat()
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

/// What each extension of NVTX looks for in a tool.
///
/// # Safety
///
/// As for [`nvtx::collector::initialize_extension`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const ModuleInfo) -> c_int {
    // SAFETY: the caller's promise is the same.
    unsafe { nvtx::collector::initialize_extension(module) }
}

/// What an OpenCL loader first asks a layer.
///
/// # Safety
///
/// As for [`opencl::layer_info`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetLayerInfo(
    key: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    // SAFETY: the caller's promise is the same.
    unsafe { opencl::layer_info(key, room, value, size) }
}

/// What an OpenCL loader starts a layer with.
///
/// # Safety
///
/// As for [`opencl::init_layer`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayer(
    count: u32,
    below: *const usize,
    our_count: *mut u32,
    our_table: *mut *const usize,
) -> i32 {
    contain_panic(kernspan_device::share_drain);
    // SAFETY: the caller's promise is the same.
    unsafe { opencl::init_layer(count, below, our_count, our_table) }
}

/// The same for newer loaders, which refuse a layer that lacks this or [`clDeinitLayer`].
///
/// # Safety
///
/// As for [`opencl::init_layer`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayerWithProperties(
    count: u32,
    below: *const usize,
    our_count: *mut u32,
    our_table: *mut *const usize,
    _properties: *const u64,
) -> i32 {
    contain_panic(kernspan_device::share_drain);
    // SAFETY: the caller's promise is the same.
    unsafe { opencl::init_layer(count, below, our_count, our_table) }
}

/// What a newer loader ends a layer with.
#[unsafe(no_mangle)]
pub extern "C" fn clDeinitLayer() -> i32 {
    opencl::deinit_layer()
}

/// For the launcher's preloaded library, as are the next two. Says whether tracing is to be on.
#[unsafe(no_mangle)]
pub extern "C" fn kernspan_level_zero_starts(_caller: usize) -> c_int {
    contain_panic(level_zero::loader_starts).into()
}

/// The process is exiting, and Level Zero was not seen to start.
#[unsafe(no_mangle)]
pub extern "C" fn kernspan_level_zero_was_missed(_caller: usize) -> c_int {
    contain_panic(level_zero::report_unseen_start);
    0
}

/// `caller` is an address in the loader that starts.
#[unsafe(no_mangle)]
pub extern "C" fn kernspan_opencl_starts(caller: usize) -> c_int {
    contain_panic(|| opencl::loader_starts(caller));
    0
}
