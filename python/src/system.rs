//! What the module needs of Linux.

use std::ffi::CStr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

pub use kernspan_device::drain;
pub use kernspan_host::python::locate;
use kernspan_probe::dynamic::Library;

/// A function of the interpreter that is not in its stable ABI, and so cannot be linked.
///
/// # Safety
///
/// `T` must be the function's type.
pub unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise is the same.
    unsafe { Library::GLOBAL.symbol(name) }.ok()
}

pub fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.file_type().is_fifo())
}
