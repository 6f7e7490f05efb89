//! The calls that give the device no work, but may keep the host waiting.

#![expect(non_snake_case, reason = "hooks are named as in OpenCL")]

use std::ffi::c_void;

use kernspan_opencl_sys::{self as cl, Handle, Status, slot};
use kernspan_probe::{CallRole, DeviceApi, DeviceCall, contain_panic, process};

use super::{Hook, collector, hooks, next};
use crate::calls::Function;

type Pointer = *const c_void;

pub(super) fn begin(function: &Function, role: CallRole) -> Option<DeviceCall> {
    contain_panic(|| process::is_recording().then(|| function.begin(role)))
}

macro_rules! timed {
    ($($role:ident: $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        pub(super) fn hooks() -> Vec<Hook> {
            hooks![$($name,)* clGetEventInfo].into()
        }

        $(unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static FUNCTION: Function = Function::new(DeviceApi::OpenCl, stringify!($name));
            type Below = unsafe extern "C" fn($($type),*) -> $result;
            let call = begin(&FUNCTION, CallRole::$role);
            // SAFETY: the slot has this type, and gets the program's own arguments.
            let result = unsafe { next::function::<Below>(slot::$name)($($argument),*) };
            contain_panic(|| call.map(|call| FUNCTION.end(call)));
            result
        })*
    };
}

timed! {
    Wait: clFinish(queue: Handle) -> Status;
    Wait: clWaitForEvents(count: u32, events: Pointer) -> Status;
    Other: clFlush(queue: Handle) -> Status;
    Other: clCreateBuffer(context: Handle, flags: u64, size: usize, host: Pointer, status: Pointer) -> Handle;
    Other: clBuildProgram(program: Handle, count: u32, devices: Pointer, options: Pointer,
        notify: Pointer, user: Pointer) -> Status;
    Other: clCompileProgram(program: Handle, count: u32, devices: Pointer, options: Pointer,
        header_count: u32, headers: Pointer, names: Pointer, notify: Pointer, user: Pointer) -> Status;
    Other: clLinkProgram(context: Handle, count: u32, devices: Pointer, options: Pointer,
        input_count: u32, inputs: Pointer, notify: Pointer, user: Pointer, status: Pointer) -> Handle;
}

unsafe extern "C" fn clGetEventInfo(
    event: Handle,
    key: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> Status {
    static FUNCTION: Function = Function::new(DeviceApi::OpenCl, "clGetEventInfo");
    // SAFETY: the slot has this type, and gets the program's own arguments.
    let ask = || unsafe {
        next::function::<cl::GetInfo>(slot::clGetEventInfo)(event, key, room, value, size)
    };
    let answer = value.cast::<i32>();
    match key {
        cl::EVENT_COMMAND_EXECUTION_STATUS if !value.is_null() => {
            let call = begin(&FUNCTION, CallRole::Poll);
            let status = ask();
            // SAFETY: on success the driver has written an integer. Those below zero are failures.
            let is_finished =
                status != cl::SUCCESS || unsafe { answer.read_unaligned() } <= cl::COMPLETE;
            contain_panic(|| call.map(|call| FUNCTION.end_poll(call, is_finished)));
            status
        }
        cl::EVENT_REFERENCE_COUNT if !value.is_null() => {
            collector::while_paused(event, |is_retained| {
                let status = ask();
                if status == cl::SUCCESS && is_retained {
                    // SAFETY: the driver has written an integer.
                    unsafe { answer.write_unaligned(answer.read_unaligned() - 1) };
                }
                status
            })
        }
        _ => ask(),
    }
}
