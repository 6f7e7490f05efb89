//! ITT in: tasks, regions and their metadata become spans.

mod calls;
mod handles;
mod rules;

use std::ffi::{CStr, c_char, c_long, c_ulong, c_void};

/// The start of `__itt_global`. Its tail differs between versions, and is left alone.
#[repr(C)]
pub struct Global {
    magic: [u8; 8],
    version: [c_ulong; 3],
    state: [c_long; 3],
    mutex: libc::pthread_mutex_t,
    library: *mut c_void,
    error_handler: *mut c_void,
    library_path: *mut *const c_char,
    slots: *const Slot,
}

/// `__itt_api_info`: one function pointer of a copy of ittnotify.
#[repr(C)]
struct Slot {
    name: *const c_char,
    pointer: *mut *const c_void,
    first_call: *const c_void,
    no_collector: *const c_void,
    group: u32,
}

#[cfg(target_arch = "x86_64")]
const _: () = assert!(std::mem::offset_of!(Global, slots) == 120 && size_of::<Slot>() == 40);

/// `__itt_api_init`, which each static copy of ittnotify calls once.
///
/// # Safety
///
/// `global` must be null or that copy's `__itt_global`, with its mutex held.
pub unsafe extern "C" fn api_init(global: *mut Global, _groups: u32) {
    if global.is_null() {
        return;
    }
    // SAFETY: the list ends with a null name, and each entry before it has a C string and the
    // address of a function pointer. Order and number differ by version, so we go by name.
    unsafe {
        let mut next = (*global).slots;
        while let Some(slot) = next.as_ref().filter(|slot| !slot.name.is_null()) {
            let ours = calls::by_name(CStr::from_ptr(slot.name).to_bytes());
            slot.pointer.write_volatile(ours.unwrap_or(slot.no_collector));
            next = next.add(1);
        }
    }
}
