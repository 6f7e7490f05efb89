//! The ITT collector: turns the ITT calls of other libraries, such as OpenVINO and oneDNN, into
//! records.

mod api;
pub(crate) mod chain;
mod clocks;
mod collection;
mod counters;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod formatted;
mod handles;
mod ids;
mod inference;
mod metadata;
mod overlapped;
mod registry;
mod rules;
mod spans;
mod tasks;
mod translate;

use std::ffi::{CStr, c_char, c_long, c_ulong, c_void};
use std::sync::atomic::Ordering;

/// The type of `__itt_api_init`.
pub(crate) type Init = unsafe extern "C" fn(*mut Global, u32);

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

#[cfg(target_pointer_width = "64")]
const _: () = assert!(
    std::mem::offset_of!(Global, slots) == 80 + size_of::<libc::pthread_mutex_t>()
        && size_of::<Slot>() == 40
);

/// `__itt_api_init`, which each static copy of ittnotify calls once.
///
/// # Safety
///
/// `global` must be null or that copy's `__itt_global`, with its mutex held.
pub unsafe extern "C" fn api_init(global: *mut Global, groups: u32) {
    if global.is_null() {
        return;
    }
    let next = kernspan_probe::contain_panic(chain::next);
    // SAFETY: the list ends with a null name, and each entry before it has a C string and the
    // address of a function pointer. Order and number differ by version, so we go by name.
    unsafe {
        let first = (*global).slots;
        let count = (0..).take_while(|index| !(*first.add(*index)).name.is_null()).count();
        let slots = std::slice::from_raw_parts(first, count);
        next.inspect(|next| chain::start(*next, global, groups, slots));
        for slot in slots {
            let name = CStr::from_ptr(slot.name).to_bytes().strip_prefix(b"__itt_");
            // ittnotify's own stubs would call us again.
            let theirs = Some(slot.pointer.read_volatile()).filter(|theirs| {
                next.is_some() && ![slot.first_call, slot.no_collector].contains(theirs)
            });
            slot.pointer.write_volatile(match name.and_then(api::find) {
                Some(ours) if next.is_some() => {
                    theirs.inspect(|theirs| ours.next.store(theirs.cast_mut(), Ordering::Release));
                    ours.chained
                }
                Some(ours) => ours.alone,
                None => theirs.unwrap_or(slot.no_collector),
            });
        }
    }
}
