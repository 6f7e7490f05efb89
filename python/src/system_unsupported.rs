//! Systems other than Linux, where nothing is recorded and the stable ABI will do.

use std::ffi::CStr;
use std::path::Path;
use std::time::Instant;

pub fn drain(_deadline: Instant) {}

pub fn locate() -> Option<u64> {
    None
}

/// # Safety
///
/// It is unsafe only so that its callers are the same on all systems.
pub unsafe fn symbol<T: Copy>(_name: &CStr) -> Option<T> {
    None
}

/// No output is opened here.
pub fn is_pipe(_path: &Path) -> bool {
    false
}
