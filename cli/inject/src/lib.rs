//! The entry points of the library that `kernspan run` has programs load. The build script of
//! `kernspan-cli` turns this crate into that library.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use std::ffi::c_int;

use kernspan_device::{level_zero, opencl, share_drain};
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

macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) else $status:literal => $function:path;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            contain_panic(share_drain);
            // SAFETY: the runtime passes what this entry point takes.
            #[allow(unused_unsafe)]
            unsafe { $function($($argument),*) }
        }
    )*};
}

kernspan_device::entry_points!(export);

/// For the launcher's preloaded library, as are the next two. Says whether tracing is to be on.
#[unsafe(no_mangle)]
pub extern "C" fn kernspan_level_zero_starts(_caller: usize) -> c_int {
    contain_panic(|| level_zero::loader_starts().then(share_drain).is_some()).into()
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
