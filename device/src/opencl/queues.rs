//! Switches profiling on for each queue, and hides that from a program that did not ask for it.

#![expect(non_snake_case, reason = "hooks are named as in OpenCL")]

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use kernspan_opencl_sys::{self as cl, Handle, Status, slot};
use kernspan_probe::contain_panic;

use super::registry::{self, Queue};
use super::{Hook, collector, hooks, next};

const CREATE_EXTENSION: &CStr = c"clCreateCommandQueueWithPropertiesKHR";
/// A queue with one of these has profiling already, or takes no commands from the host.
const LEAVE_ALONE: u64 = cl::QUEUE_PROFILING_ENABLE | cl::QUEUE_ON_DEVICE;

type CreateFromList = unsafe extern "C" fn(Handle, Handle, *const u64, *mut Status) -> Handle;

pub(super) fn hooks() -> Vec<Hook> {
    hooks![
        clCreateCommandQueue,
        clCreateCommandQueueWithProperties,
        clReleaseCommandQueue,
        clGetCommandQueueInfo,
        clGetEventProfilingInfo,
    ]
    .into()
}

pub(super) fn extension(name: &CStr) -> Option<usize> {
    (name == CREATE_EXTENSION)
        .then_some(clCreateCommandQueueWithPropertiesKHR as *const () as usize)
}

/// Makes a queue with profiling added, if `original_properties` is given and that works, and else as asked.
///
/// # Safety
///
/// `create` must give null or a queue.
unsafe fn create(original_properties: Option<Vec<u64>>, create: impl Fn(bool) -> Handle) -> Handle {
    let profiled =
        original_properties.as_ref().map(|_| create(true)).filter(|queue| !queue.is_null());
    let queue = profiled.unwrap_or_else(|| create(false));
    if !queue.is_null() {
        // SAFETY: the queue has just been made.
        contain_panic(|| unsafe { Queue::add(queue, profiled.and(original_properties)) });
    }
    queue
}

unsafe extern "C" fn clCreateCommandQueue(
    context: Handle,
    device: Handle,
    flags: u64,
    status: *mut Status,
) -> Handle {
    type Create = unsafe extern "C" fn(Handle, Handle, u64, *mut Status) -> Handle;
    // SAFETY: the slot has this type, and gets the program's own arguments but for one flag.
    unsafe {
        create((flags & LEAVE_ALONE == 0).then(Vec::new), |profiled| {
            let flags = if profiled { flags | cl::QUEUE_PROFILING_ENABLE } else { flags };
            next::function::<Create>(slot::clCreateCommandQueue)(context, device, flags, status)
        })
    }
}

unsafe extern "C" fn clCreateCommandQueueWithProperties(
    context: Handle,
    device: Handle,
    list: *const u64,
    status: *mut Status,
) -> Handle {
    // SAFETY: the slot has this type, and these are the program's own arguments.
    unsafe {
        let below = next::function(slot::clCreateCommandQueueWithProperties);
        create_from_list(below, context, device, list, status)
    }
}

unsafe extern "C" fn clCreateCommandQueueWithPropertiesKHR(
    context: Handle,
    device: Handle,
    list: *const u64,
    status: *mut Status,
) -> Handle {
    // SAFETY: the function has this type, and these are the program's own arguments.
    unsafe {
        let find = |platform| next::extension(platform, CREATE_EXTENSION.as_ptr());
        let address = registry::platform_of(device).map_or(ptr::null_mut(), find);
        match mem::transmute::<*mut c_void, Option<CreateFromList>>(address) {
            Some(below) => create_from_list(below, context, device, list, status),
            None => {
                if let Some(status) = status.as_mut() {
                    *status = cl::INVALID_DEVICE;
                }
                ptr::null_mut()
            }
        }
    }
}

unsafe fn create_from_list(
    below: CreateFromList,
    context: Handle,
    device: Handle,
    list: *const u64,
    status: *mut Status,
) -> Handle {
    let mut length = 0;
    // SAFETY: the program's list is null, or pairs of a key and a value up to a key of zero.
    let given = unsafe {
        while !list.is_null() && *list.add(length) != 0 {
            length += 2;
        }
        if list.is_null() { &[] } else { std::slice::from_raw_parts(list, length + 1) }
    };
    let ours = with_profiling(given);
    // SAFETY: `below` gets the program's own arguments, or a list of the same form.
    unsafe {
        create(ours.as_ref().map(|_| given.to_vec()), |profiled| {
            let ours = ours.as_ref().filter(|_| profiled);
            below(context, device, ours.map_or(list, |ours| ours.as_ptr()), status)
        })
    }
}

/// `None` if the list is to be left alone.
fn with_profiling(given: &[u64]) -> Option<Vec<u64>> {
    let mut pairs = given.as_chunks::<2>().0.to_vec();
    match pairs.iter_mut().find(|[key, _]| *key == cl::QUEUE_PROPERTIES.into()) {
        Some([_, flags]) if *flags & LEAVE_ALONE != 0 => return None,
        Some([_, flags]) => *flags |= cl::QUEUE_PROFILING_ENABLE,
        None => pairs.push([cl::QUEUE_PROPERTIES.into(), cl::QUEUE_PROFILING_ENABLE]),
    }
    Some([pairs.as_flattened(), &[0]].concat())
}

/// The events that we hold would keep the queue and its context alive.
unsafe extern "C" fn clReleaseCommandQueue(queue: Handle) -> Status {
    contain_panic(collector::collect_if_idle);
    // SAFETY: the slot has this type, and gets the program's own argument.
    unsafe { next::function::<cl::ChangeCount>(slot::clReleaseCommandQueue)(queue) }
}

fn with_hidden_profiling(queue: Handle) -> Option<Arc<Queue>> {
    contain_panic(|| Queue::known(queue).filter(|queue| queue.original_properties.is_some()))
}

unsafe extern "C" fn clGetCommandQueueInfo(
    queue: Handle,
    key: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> Status {
    // SAFETY: the slot has this type, and gets the program's own arguments. The flags are changed
    // only after the driver has written them.
    unsafe {
        let below = next::function::<cl::GetInfo>(slot::clGetCommandQueueInfo);
        if key == cl::QUEUE_PROPERTIES_ARRAY
            && let Some(given) =
                with_hidden_profiling(queue).and_then(|queue| queue.original_properties.clone())
            && below(queue, key, 0, ptr::null_mut(), &mut 0) == cl::SUCCESS
        {
            return super::answer(&given, room, value, size);
        }
        let status = below(queue, key, room, value, size);
        if (key, status) == (cl::QUEUE_PROPERTIES, cl::SUCCESS)
            && !value.is_null()
            && with_hidden_profiling(queue).is_some()
        {
            let flags = value.cast::<u64>();
            flags.write_unaligned(flags.read_unaligned() & !cl::QUEUE_PROFILING_ENABLE);
        }
        status
    }
}

unsafe extern "C" fn clGetEventProfilingInfo(
    event: Handle,
    key: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> Status {
    // SAFETY: the slots and the key have these types, and these are the program's own arguments.
    unsafe {
        match next::info(slot::clGetEventInfo, event, cl::EVENT_COMMAND_QUEUE)
            .and_then(with_hidden_profiling)
        {
            Some(_) => cl::PROFILING_INFO_NOT_AVAILABLE,
            None => next::function::<cl::GetInfo>(slot::clGetEventProfilingInfo)(
                event, key, room, value, size,
            ),
        }
    }
}
