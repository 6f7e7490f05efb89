//! The calls that give the device work.

#![expect(non_snake_case, reason = "hooks are named as in OpenCL")]

use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use kernspan_opencl_sys::{self as cl, Handle, Status, slot};
use kernspan_probe::{CallRole, DeviceApi, DeviceCall, contain_panic};

use super::registry::Queue;
use super::work::{Work, image_bytes, volume};
use super::{Hook, collector, hooks, host_calls, next};
use crate::calls::Function;

type Pointer = *const c_void;
type Sizes = *const usize;
type Region = *const [usize; 3];

/// What an enqueuing function gives: a status, or the address of a mapping.
trait Outcome {
    fn is_success(&self) -> bool;
}

impl Outcome for Status {
    fn is_success(&self) -> bool {
        *self == cl::SUCCESS
    }
}

impl Outcome for Pointer {
    fn is_success(&self) -> bool {
        !self.is_null()
    }
}

/// Makes the call with an event, and hands that to the collector.
///
/// # Safety
///
/// `queue` and `wanted` must be the program's arguments, and `call` pass all others on unchanged.
unsafe fn enqueue<R: Outcome>(
    function: &Function,
    (queue, blocks, wanted): (Handle, bool, *mut Handle),
    call: impl FnOnce(*mut Handle) -> R,
    describe: impl FnOnce(&Queue) -> Work,
) -> R {
    let role = if blocks { CallRole::Wait } else { CallRole::Launch };
    let Some(begun) = host_calls::begin(function, role) else { return call(wanted) };
    let mut own = ptr::null_mut();
    let collects = contain_panic(collector::is_open);
    let outcome = call(if collects && wanted.is_null() { &raw mut own } else { wanted });
    contain_panic(|| {
        let role = if outcome.is_success() { role } else { CallRole::Other };
        let begun = DeviceCall { role, ..begun };
        let call = DeviceCall { end_ns: function.end(begun), ..begun };
        if !collects || !outcome.is_success() {
            return;
        }
        // SAFETY: the call succeeded, so the queue is one, and the event has been written. The
        // collector gets a reference of its own.
        unsafe {
            let Some(queue) = Queue::of(queue) else { return };
            let work = describe(&queue);
            if !wanted.is_null() {
                own = *wanted;
                next::function::<cl::ChangeCount>(slot::clRetainEvent)(own);
            }
            collector::add(own, queue, call, work);
        }
    });
    outcome
}

/// Defines a hook. Its parameters are the queue, those that are listed, the events to wait for, the
/// event to give, and any after the semicolon. `$below` returns the address that it passes them to.
macro_rules! hook {
    (
        $name:ident($($argument:ident: $type:ty),* $(; $last:ident)?) -> $result:ty,
        $($blocking:ident)?, $below:expr, $describe:expr
    ) => {
        unsafe extern "C" fn $name(
            queue: Handle,
            $($argument: $type,)*
            wait_count: u32,
            wait_list: Pointer,
            event: *mut Handle,
            $($last: *mut Status,)?
        ) -> $result {
            static FUNCTION: Function = Function::new(DeviceApi::OpenCl, stringify!($name));
            type Below = unsafe extern "C" fn(
                Handle, $($type,)* u32, Pointer, *mut Handle, $(hook!(@status $last),)?
            ) -> $result;
            // SAFETY: the function of this name has this type, and gets the program's own arguments.
            // They are described only after the driver has accepted them.
            unsafe {
                let below = match $below(queue) {
                    Ok(address) => mem::transmute::<usize, Below>(address),
                    Err(refusal) => return refusal,
                };
                let call = |event| below(queue, $($argument,)* wait_count, wait_list, event, $($last,)?);
                enqueue(&FUNCTION, (queue, [$($blocking != 0)?].contains(&true), event), call, $describe)
            }
        }
    };
    (@status $last:ident) => { *mut Status };
}

macro_rules! core_functions {
    ($($name:ident $parameters:tt -> $result:ty $(, $blocking:ident)? => $work:expr;)*) => {
        pub(super) fn hooks() -> Vec<Hook> {
            hooks![$($name),*].into()
        }

        $(hook!($name $parameters -> $result, $($blocking)?, |_| Ok(next::address(slot::$name)), |_| $work);)*
    };
}

/// Each platform has its own, which the queue leads to.
macro_rules! extension_functions {
    ($($name:ident $parameters:tt $(, $blocking:ident)? => $describe:expr;)*) => {
        pub(super) fn extension(name: &CStr) -> Option<usize> {
            let all = [$((stringify!($name), $name as *const () as usize)),*];
            all.into_iter().find(|(known, _)| known.as_bytes() == name.to_bytes()).map(|(_, hook)| hook)
        }

        $(hook!($name $parameters -> Status, $($blocking)?, |queue| {
            let name = const { c_string(concat!(stringify!($name), "\0")) };
            contain_panic(|| Queue::of(queue)?.extension(name)).ok_or(cl::INVALID_COMMAND_QUEUE)
        }, $describe);)*
    };
}

const fn c_string(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("the text must end with its only NUL"),
    }
}

core_functions! {
    clEnqueueNDRangeKernel(kernel: Handle, dimensions: u32, offset: Sizes, global: Sizes, local: Sizes)
        -> Status => Work::kernel(kernel, dimensions, global, local);
    clEnqueueTask(kernel: Handle) -> Status => Work::kernel(kernel, 1, &1, &1);

    clEnqueueReadBuffer(buffer: Handle, blocking: u32, offset: usize, size: usize, host: Pointer)
        -> Status, blocking => Work::copy("copy D2H", size);
    clEnqueueWriteBuffer(buffer: Handle, blocking: u32, offset: usize, size: usize, host: Pointer)
        -> Status, blocking => Work::copy("copy H2D", size);
    clEnqueueCopyBuffer(from: Handle, to: Handle, from_offset: usize, to_offset: usize, size: usize)
        -> Status => Work::copy("copy D2D", size);
    clEnqueueFillBuffer(buffer: Handle, pattern: Pointer, pattern_size: usize, offset: usize, size: usize)
        -> Status => Work::fill(size);
    clEnqueueMapBuffer(buffer: Handle, blocking: u32, flags: u64, offset: usize, size: usize; status)
        -> Pointer, blocking => Work::copy("map", size);
    clEnqueueUnmapMemObject(memory: Handle, mapped: Pointer) -> Status => Work::copy("unmap", 0);
    clEnqueueMigrateMemObjects(count: u32, objects: Pointer, flags: u64) -> Status => Work::copy("migrate", 0);

    clEnqueueReadBufferRect(buffer: Handle, blocking: u32, origin: Sizes, host_origin: Sizes, region: Region,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer)
        -> Status, blocking => Work::copy("copy D2H", volume(region));
    clEnqueueWriteBufferRect(buffer: Handle, blocking: u32, origin: Sizes, host_origin: Sizes, region: Region,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer)
        -> Status, blocking => Work::copy("copy H2D", volume(region));
    clEnqueueCopyBufferRect(from: Handle, to: Handle, from_origin: Sizes, to_origin: Sizes, region: Region,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize)
        -> Status => Work::copy("copy D2D", volume(region));

    clEnqueueReadImage(image: Handle, blocking: u32, origin: Sizes, region: Region, row: usize, slice: usize,
        host: Pointer) -> Status, blocking => Work::copy("copy D2H", image_bytes(image, region));
    clEnqueueWriteImage(image: Handle, blocking: u32, origin: Sizes, region: Region, row: usize, slice: usize,
        host: Pointer) -> Status, blocking => Work::copy("copy H2D", image_bytes(image, region));
    clEnqueueCopyImage(from: Handle, to: Handle, from_origin: Sizes, to_origin: Sizes, region: Region)
        -> Status => Work::copy("copy D2D", image_bytes(from, region));
    clEnqueueCopyImageToBuffer(image: Handle, buffer: Handle, origin: Sizes, region: Region, offset: usize)
        -> Status => Work::copy("copy D2D", image_bytes(image, region));
    clEnqueueCopyBufferToImage(buffer: Handle, image: Handle, offset: usize, origin: Sizes, region: Region)
        -> Status => Work::copy("copy D2D", image_bytes(image, region));
    clEnqueueFillImage(image: Handle, colour: Pointer, origin: Sizes, region: Region)
        -> Status => Work::fill(image_bytes(image, region));
    clEnqueueMapImage(image: Handle, blocking: u32, flags: u64, origin: Sizes, region: Region, row: Sizes,
        slice: Sizes; status) -> Pointer, blocking => Work::copy("map", image_bytes(image, region));

    clEnqueueSVMMemcpy(blocking: u32, to: Pointer, from: Pointer, size: usize)
        -> Status, blocking => Work::copy("copy", size);
    clEnqueueSVMMemFill(to: Pointer, pattern: Pointer, pattern_size: usize, size: usize)
        -> Status => Work::fill(size);
    clEnqueueSVMMap(blocking: u32, flags: u64, memory: Pointer, size: usize)
        -> Status, blocking => Work::copy("map", size);
    clEnqueueSVMUnmap(memory: Pointer) -> Status => Work::copy("unmap", 0);
}

extension_functions! {
    clEnqueueMemcpyINTEL(blocking: u32, to: Pointer, from: Pointer, size: usize), blocking
        => |queue: &Queue| Work::copy(queue.memory_at(from).copy_to(queue.memory_at(to)), size);
    clEnqueueMemFillINTEL(to: Pointer, pattern: Pointer, pattern_size: usize, size: usize) => |_| Work::fill(size);
    clEnqueueMemsetINTEL(to: Pointer, value: i32, size: usize) => |_| Work::fill(size);
    clEnqueueMigrateMemINTEL(memory: Pointer, size: usize, flags: u64) => |_| Work::copy("migrate", size);
}
