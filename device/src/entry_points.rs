//! The table of symbols that vendors' runtimes look up in a tool's library.
//!
//! The injected library and the forwarder both export them. The build script reads this file too.

/// Passes the table to the macro `$then`. A row is the symbol, its parameters (four integers or
/// pointers at most), the status to return while the forwarder is not ready, and our function.
#[macro_export]
macro_rules! entry_points {
    ($then:ident) => { $then! {
        InitializeInjection() else 1 => $crate::cuda::initialize_injection;
        InitializeInjectionNvtx2(get_table: Option<$crate::nvtx::GetExportTable>) else 0 => $crate::nvtx::collector::initialize_injection;
        InitializeInjectionNvtxExtension(module: *const $crate::nvtx::ModuleInfo) else 0 => $crate::nvtx::collector::initialize_extension;
        clGetLayerInfo(key: u32, room: usize, value: *mut std::ffi::c_void, size: *mut usize) else -30 => $crate::opencl::layer_info;
        clInitLayer(count: u32, below: *const usize, our_count: *mut u32, ours: *mut *const usize) else -30 => $crate::opencl::init_layer;
        // Newer loaders refuse a layer that lacks these two. We ignore the properties.
        clInitLayerWithProperties(count: u32, below: *const usize, our_count: *mut u32, ours: *mut *const usize) else -30 => $crate::opencl::init_layer;
        clDeinitLayer() else 0 => $crate::opencl::deinit_layer;
    } };
}
