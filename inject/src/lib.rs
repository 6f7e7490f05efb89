//! The entry points of `libkernspan.so`, which `kernspan run` has programs load. The build script
//! of `kernspan-cli` turns this crate into that library.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

use kernspan_itt::collector;

/// The name and folder of each crate of ours that goes into the library.
pub const SOURCES: &[(&str, &str)] = &[
    (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR")),
    kernspan_itt::SOURCE,
    kernspan_probe::SOURCE,
];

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

/// Tells the SDK, by being there, not to send its markers here a second time.
#[unsafe(no_mangle)]
pub extern "C" fn kernspan_is_itt_collector() {}
