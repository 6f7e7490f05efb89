//! Stands in for the Python extension.

/// Zero if the interpreter is not understood.
#[unsafe(no_mangle)]
pub extern "C" fn locate() -> u64 {
    kernspan_host::python::locate().unwrap_or(0)
}
