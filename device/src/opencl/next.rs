//! The dispatch table beneath our layer, to which it passes calls on.
//!
//! Those of the first loader serve all others too: they only pass a call on to its object's vendor.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use kernspan_opencl_sys::{self as cl, Handle, slot};

static TABLE: OnceLock<Vec<usize>> = OnceLock::new();

pub(super) fn set(table: &[usize]) {
    TABLE.get_or_init(|| table.to_vec());
}

pub(super) fn is_set() -> bool {
    TABLE.get().is_some()
}

/// Zero if the loader lacks the function.
pub(super) fn address(slot: usize) -> usize {
    TABLE.get().and_then(|table| table.get(slot)).copied().unwrap_or(0)
}

/// # Safety
///
/// `F` must be the slot's type, and the function one of OpenCL 1.2 or one whose hook is running.
pub(super) unsafe fn function<F>(slot: usize) -> F {
    // SAFETY: the caller vouches for the type. A loader with layers has all of OpenCL 1.2.
    unsafe { mem::transmute_copy(&address(slot)) }
}

/// # Safety
///
/// As for `clGetExtensionFunctionAddressForPlatform`.
pub(super) unsafe fn extension(platform: Handle, name: *const c_char) -> *mut c_void {
    // SAFETY: the slot has this type, and the caller vouches for the arguments.
    unsafe {
        function::<cl::GetExtensionFunction>(slot::clGetExtensionFunctionAddressForPlatform)(
            platform, name,
        )
    }
}

/// # Safety
///
/// `slot` must be the `clGet…Info` of `object`, and `T` the plain type of that key's value.
pub(super) unsafe fn info<T>(slot: usize, object: Handle, key: u32) -> Option<T> {
    // SAFETY: the caller vouches for the types, and the room is that of the local.
    unsafe {
        let mut value: T = mem::zeroed();
        let get = function::<cl::GetInfo>(slot);
        let status = get(object, key, size_of::<T>(), (&raw mut value).cast(), ptr::null_mut());
        (status == cl::SUCCESS).then_some(value)
    }
}

/// Lends a value that is text. One of a usual length takes one call and no allocation.
///
/// # Safety
///
/// `get` must be the `clGet…Info` of `object`.
pub(super) unsafe fn with_text<R>(
    get: cl::GetInfo,
    object: Handle,
    key: u32,
    borrow: impl FnOnce(&[u8]) -> R,
) -> Option<R> {
    // SAFETY: the caller vouches for the function, and the room is that of the slice.
    let fill = |text: &mut [u8]| unsafe {
        get(object, key, text.len(), text.as_mut_ptr().cast(), ptr::null_mut()) == cl::SUCCESS
    };
    let (mut short, mut long, mut size) = ([0; 256], Vec::new(), 0);
    let text = if fill(&mut short) {
        &short[..]
    } else {
        // SAFETY: as above, and only the size is asked for.
        unsafe { get(object, key, 0, ptr::null_mut(), &mut size) };
        long.resize(size, 0);
        fill(&mut long).then_some(&long[..])?
    };
    Some(borrow(CStr::from_bytes_until_nul(text).ok()?.to_bytes()))
}
