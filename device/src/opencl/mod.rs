//! OpenCL, as a layer of its loader.
//!
//! The layer turns profiling on for every queue and requests an event for every command, and hides
//! both from the program. A thread of ours reads each event's times once it is complete.

mod clock;
mod collector;
mod doctor;
mod enqueue;
mod host_calls;
mod loaders;
mod next;
mod queues;
mod registry;
mod work;

use std::ffi::{CStr, c_char, c_void};

use kernspan_opencl_sys::{self as cl, Handle, Status, slot};
use kernspan_probe::dynamic::Library;
use kernspan_probe::{DeviceApi, contain_panic, process};
pub use loaders::loader_starts;

use crate::common::{explain_lack_of_steps, is_off};
use crate::tool_variable::ToolVariable;
use crate::vendor::{Check, Vendor};

pub(crate) struct OpenCl;

impl Vendor for OpenCl {
    const TOOL_VARIABLES: &[ToolVariable] = &[ToolVariable::List(loaders::LAYERS_VARIABLE)];
    const CHECKS: &[Check] = &[("OpenCL", doctor::loader)];

    fn start() {
        loaders::report_missed_start();
    }

    fn drain(deadline: std::time::Instant) {
        collector::drain(deadline);
        loaders::report_missed_start();
    }

    fn synchronize(_: bool) {
        collector::synchronize();
    }
}

/// A function's place in the loader's table, and the address of our own for it.
type Hook = (usize, usize);

/// Makes hooks of functions that are named as in OpenCL.
macro_rules! hooks {
    ($($name:ident),* $(,)?) => {
        [$((kernspan_opencl_sys::slot::$name, $name as *const () as usize)),*]
    };
}
use hooks;

/// `clGetLayerInfo`
///
/// # Safety
///
/// The pointers must be as for any `clGet…Info`.
pub unsafe extern "C" fn layer_info(
    key: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> Status {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match key {
            cl::LAYER_API_VERSION => answer(&[cl::LAYER_API_VERSION_100], room, value, size),
            cl::LAYER_NAME => answer(b"kernspan\0", room, value, size),
            _ => cl::INVALID_VALUE,
        }
    }
}

/// `clInitLayer`. A process may have several loaders, such as the one in pyopencl's wheel.
///
/// # Safety
///
/// `below` must be a dispatch table of `count` functions, and the other two writable.
pub unsafe extern "C" fn init_layer(
    count: u32,
    below: *const usize,
    our_count: *mut u32,
    our_table: *mut *const usize,
) -> Status {
    if below.is_null() || our_count.is_null() || our_table.is_null() {
        return cl::INVALID_VALUE;
    }
    // SAFETY: the caller vouches for the table.
    let below = unsafe { std::slice::from_raw_parts(below, slot::COUNT.min(count as usize)) };
    let Some(table) = contain_panic(|| Some(make_table(below))) else { return cl::INVALID_VALUE };
    // SAFETY: the caller vouches for the pointers.
    unsafe { (*our_count, *our_table) = (table.len() as u32, table.as_ptr()) };
    cl::SUCCESS
}

/// `clDeinitLayer`, which a loader calls before it unloads its drivers. That is at the exit.
pub extern "C" fn deinit_layer() -> Status {
    collector::stop();
    cl::SUCCESS
}

fn make_table(below: &[usize]) -> &'static [usize] {
    next::set(below);
    if is_off() {
        return below.to_vec().leak();
    }
    explain_lack_of_steps(DeviceApi::OpenCl);
    // We keep calling the loader and its drivers, so the program must not be able to unload them.
    loaders::all().for_each(|loader| _ = Library::if_loaded(&loader));
    process::expect_device_work();
    let lookups = hooks![clGetExtensionFunctionAddress, clGetExtensionFunctionAddressForPlatform];
    let table = below.to_vec().leak();
    for (slot, hook) in
        [queues::hooks(), host_calls::hooks(), enqueue::hooks(), lookups.into()].concat()
    {
        if let Some(entry) = table.get_mut(slot).filter(|_| next::address(slot) != 0) {
            *entry = hook;
        }
    }
    table
}

/// The functions of extensions bypass the loader, so the program is given ours in their place.
///
/// # Safety
///
/// `name` must be a C string if `found` is not null.
unsafe fn extension_or(found: *mut c_void, name: *const c_char) -> *mut c_void {
    if found.is_null() {
        return found;
    }
    // SAFETY: the caller vouches for the name.
    let name = unsafe { CStr::from_ptr(name) };
    let ours = enqueue::extension(name).or_else(|| queues::extension(name));
    ours.map_or(found, |hook| hook as _)
}

#[expect(non_snake_case, reason = "it is named as in OpenCL")]
unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    type Get = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    // SAFETY: the slot has this type, and gets the program's own argument.
    unsafe { extension_or(next::function::<Get>(slot::clGetExtensionFunctionAddress)(name), name) }
}

#[expect(non_snake_case, reason = "it is named as in OpenCL")]
unsafe extern "C" fn clGetExtensionFunctionAddressForPlatform(
    platform: Handle,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: these are the program's own arguments.
    unsafe { extension_or(next::extension(platform, name), name) }
}

/// Answers as each `clGet…Info` does.
///
/// # Safety
///
/// `value` must be null or have `room` bytes, and `size` be null or writable.
unsafe fn answer<T>(items: &[T], room: usize, value: *mut c_void, size: *mut usize) -> Status {
    let bytes = size_of_val(items);
    if !value.is_null() && room < bytes {
        return cl::INVALID_VALUE;
    }
    // SAFETY: the caller vouches for the pointers, and there is room.
    unsafe {
        if !value.is_null() {
            value.copy_from_nonoverlapping(items.as_ptr().cast(), bytes);
        }
        if !size.is_null() {
            *size = bytes;
        }
    }
    cl::SUCCESS
}
