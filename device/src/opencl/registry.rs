//! What we know of the program's queues and their devices.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use kernspan_opencl_sys::{self as cl, Handle, slot};
use kernspan_probe::Name;

use super::next;
use crate::common::{Memory, lock};
use crate::numbering::Numbering;

/// A queue is not forgotten when it is released, because its events may live on. Its address is
/// usually used again.
const MAX_QUEUES: usize = 1 << 16;

pub(super) struct Queue {
    pub stream: u32,
    pub context: u32,
    pub device: u32,
    /// The ids of the device's name and UUID, or zeros.
    pub device_names: [u32; 2],
    pub is_in_order: bool,
    /// If profiling is on only for us, the list of properties that the program gave.
    pub original_properties: Option<Vec<u64>>,
    platform: usize,
    context_handle: usize,
    extensions: Mutex<Vec<(&'static CStr, usize)>>,
}

struct Registry {
    queues: BTreeMap<usize, Arc<Queue>>,
    streams: u32,
    contexts: Numbering<usize>,
    devices: Numbering<usize>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    queues: BTreeMap::new(),
    streams: 0,
    contexts: Numbering::new(),
    devices: Numbering::new(),
});

impl Queue {
    pub fn known(handle: Handle) -> Option<Arc<Self>> {
        lock(&REGISTRY).queues.get(&handle.addr()).cloned()
    }

    /// # Safety
    ///
    /// `handle` must be what the program passed as a queue.
    pub unsafe fn of(handle: Handle) -> Option<Arc<Self>> {
        // SAFETY: the caller's promise is the same.
        Self::known(handle).or_else(|| unsafe { Self::add(handle, None) })
    }

    /// # Safety
    ///
    /// As for [`of`](Self::of).
    pub unsafe fn add(handle: Handle, original_properties: Option<Vec<u64>>) -> Option<Arc<Self>> {
        // SAFETY: the keys have these types, and the device is the queue's.
        let (context, device, properties, platform) = unsafe {
            let device =
                next::info::<Handle>(slot::clGetCommandQueueInfo, handle, cl::QUEUE_DEVICE)?;
            (
                next::info::<Handle>(slot::clGetCommandQueueInfo, handle, cl::QUEUE_CONTEXT)?,
                device,
                next::info::<u64>(slot::clGetCommandQueueInfo, handle, cl::QUEUE_PROPERTIES)?,
                platform_of(device)?,
            )
        };
        // SAFETY: the driver has just named both.
        let (siblings, device_names) = unsafe { (devices_of(platform), names_of(device)) };
        let mut registry = lock(&REGISTRY);
        // So that the first platform's devices have the numbers that the program knows them by.
        siblings.into_iter().for_each(|sibling| _ = registry.devices.number(sibling.addr()));
        let stream = registry.streams;
        registry.streams = stream.wrapping_add(1);
        let queue = Arc::new(Self {
            stream,
            context: registry.contexts.number(context.addr()),
            device: registry.devices.number(device.addr()),
            device_names,
            is_in_order: properties & cl::QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
            original_properties,
            platform: platform.expose_provenance(),
            context_handle: context.expose_provenance(),
            extensions: Mutex::default(),
        });
        if registry.queues.len() == MAX_QUEUES {
            registry
                .queues
                .retain(|_, queue| stream.wrapping_sub(queue.stream) < MAX_QUEUES as u32 / 2);
        }
        registry.queues.insert(handle.addr(), Arc::clone(&queue));
        Some(queue)
    }

    /// The address of an extension's function on this queue's platform.
    pub fn extension(&self, name: &'static CStr) -> Option<usize> {
        let mut known = lock(&self.extensions);
        let found = known.iter().find(|(known, _)| *known == name).map(|(_, address)| *address);
        let address = found.unwrap_or_else(|| {
            // SAFETY: a platform is never released, and the name is a C string.
            let address =
                unsafe { next::extension(self.platform as Handle, name.as_ptr()) } as usize;
            known.push((name, address));
            address
        });
        (address != 0).then_some(address)
    }

    /// Where a pointer leads, by Intel's extension.
    ///
    /// # Safety
    ///
    /// The queue must be alive.
    pub unsafe fn memory_at(&self, pointer: *const c_void) -> Memory {
        let mut kind = 0u32;
        if let Some(get) = self.extension(c"clGetMemAllocInfoINTEL") {
            let (context, value) = (self.context_handle as Handle, (&raw mut kind).cast());
            // SAFETY: the function has this type, a queue keeps its context alive, and the room is
            // that of the local.
            unsafe {
                let get = mem::transmute::<usize, cl::GetMemAllocInfo>(get);
                get(context, pointer, cl::MEM_ALLOC_TYPE_INTEL, 4, value, ptr::null_mut());
            }
        }
        match kind {
            cl::MEM_TYPE_DEVICE_INTEL => Memory::Device,
            cl::MEM_TYPE_SHARED_INTEL => Memory::Shared,
            _ => Memory::Host,
        }
    }
}

/// # Safety
///
/// `device` must be what the program or the driver gave as a device.
pub(super) unsafe fn platform_of(device: Handle) -> Option<Handle> {
    // SAFETY: the key has this type.
    unsafe { next::info(slot::clGetDeviceInfo, device, cl::DEVICE_PLATFORM) }
}

unsafe fn devices_of(platform: Handle) -> Vec<Handle> {
    let (mut devices, mut count) = (vec![ptr::null_mut(); 256], 0);
    // SAFETY: the slot has this type, and there is as much room as it is told.
    unsafe {
        let get = next::function::<cl::GetDeviceIds>(slot::clGetDeviceIDs);
        get(platform, cl::DEVICE_TYPE_ALL, devices.len() as u32, devices.as_mut_ptr(), &mut count);
    }
    devices.truncate(count as usize);
    devices
}

unsafe fn names_of(device: Handle) -> [u32; 2] {
    let id = |text: &[u8]| Name::shared(text).id;
    // SAFETY: the slot and the keys have these types.
    let (name, uuid) = unsafe {
        (
            next::with_text(next::function(slot::clGetDeviceInfo), device, cl::DEVICE_NAME, id),
            next::info::<[u8; 16]>(slot::clGetDeviceInfo, device, cl::DEVICE_UUID_KHR),
        )
    };
    [name, uuid.map(|uuid| id(crate::common::uuid_text(uuid).as_bytes()))]
        .map(Option::unwrap_or_default)
}
