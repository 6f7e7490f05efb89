//! Questions to the program's own Level Zero loader. None of them initialises it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

use kernspan_probe::dynamic::Library;
use level_zero_sys::{tracing_layer, ze};

/// Whether we have seen all of the program's calls, and no `zeInit` among them.
pub(super) static AWAITS_INIT: AtomicBool = AtomicBool::new(false);

pub(super) struct Device {
    pub handle: ze::DeviceHandle,
    pub is_gpu: bool,
    pub uuid: [u8; 16],
    pub name: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) struct Loader(pub Library);

impl Loader {
    pub fn if_loaded() -> Option<Self> {
        Library::if_loaded(ze::LIBRARY_NAME).map(Self)
    }

    /// The tracing layer that this loader would load.
    pub fn own_tracing_layer(&self) -> Option<Library> {
        let named = kernspan_probe::os::variable("ZEL_LIBRARY_PATH").map(PathBuf::from);
        let folder = named.or_else(|| Some(self.0.path()?.parent()?.to_owned()))?;
        let name = OsStr::from_bytes(tracing_layer::LIBRARY_NAME.to_bytes());
        crate::search::open(&folder.join(name)).ok()
    }

    /// False before the program has initialised Level Zero.
    pub fn has_driver(&self) -> bool {
        !self.drivers().is_empty()
    }

    pub fn has_gpu(&self) -> bool {
        self.drivers().into_iter().any(|driver| !self.gpus(driver).is_empty())
    }

    pub fn drivers(&self) -> Vec<ze::DriverHandle> {
        // SAFETY: the symbol has this type, and `list` passes valid pointers.
        unsafe {
            let Ok(get) = self.0.symbol::<ze::DriverGet>(c"zeDriverGet") else { return Vec::new() };
            list(|count, drivers| get(count, drivers))
        }
    }

    /// The drivers that have a GPU, for a program that has started one.
    pub fn gpu_drivers(&self) -> Vec<ze::DriverHandle> {
        let with_gpus = |mut drivers: Vec<_>| {
            drivers.retain(|driver| !self.gpus(*driver).is_empty());
            Some(drivers).filter(|drivers| !drivers.is_empty())
        };
        let legacy = || with_gpus(self.drivers());
        let by_type = || {
            let header = ze::Header::new(ze::STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC);
            let types = ze::InitDriverTypeDesc { header, flags: ze::INIT_DRIVER_TYPE_FLAG_GPU };
            // SAFETY: the symbol has this type, and the pointers are valid.
            with_gpus(unsafe {
                let get = self.0.symbol::<ze::InitDrivers>(c"zeInitDrivers").ok()?;
                list(|count, drivers| get(count, drivers, &types))
            })
        };
        // Before a `zeInit`, `zeDriverGet` makes the loader give up on drivers that have not started.
        let awaits_init = AWAITS_INIT.load(Ordering::Relaxed);
        if awaits_init { by_type().or_else(legacy) } else { legacy().or_else(by_type) }
            .unwrap_or_default()
    }

    pub fn devices(&self, driver: ze::DriverHandle) -> Vec<Device> {
        // SAFETY: the symbol has this type, and gets a handle of the loader and valid pointers.
        let handles = unsafe {
            let get = self.0.symbol::<ze::DeviceGet>(c"zeDeviceGet");
            get.map(|get| list(|count, devices| get(driver, count, devices))).unwrap_or_default()
        };
        handles.into_iter().filter_map(|device| self.describe(device)).collect()
    }

    pub fn gpus(&self, driver: ze::DriverHandle) -> Vec<Device> {
        self.devices(driver).into_iter().filter(|device| device.is_gpu).collect()
    }

    pub fn sub_devices(&self, device: ze::DeviceHandle) -> Vec<ze::DeviceHandle> {
        // SAFETY: as in `devices`.
        unsafe {
            let get = self.0.symbol::<ze::DeviceGetSubDevices>(c"zeDeviceGetSubDevices");
            get.map(|get| list(|count, devices| get(device, count, devices))).unwrap_or_default()
        }
    }

    pub fn describe(&self, handle: ze::DeviceHandle) -> Option<Device> {
        // SAFETY: as in `devices`. All-zero properties are valid.
        let properties = unsafe {
            let get = self.0.symbol::<ze::DeviceGetProperties>(c"zeDeviceGetProperties").ok()?;
            let mut properties: ze::DeviceProperties = mem::zeroed();
            properties.header.stype = ze::STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
            (get(handle, &mut properties) == ze::SUCCESS).then_some(properties)?
        };
        let name = properties.name.iter().take_while(|byte| **byte != 0).map(|byte| *byte as u8);
        let is_gpu = properties.r#type == ze::DEVICE_TYPE_GPU;
        Some(Device { handle, is_gpu, uuid: properties.uuid, name: name.collect() })
    }

    /// `None` if the list's driver is too old to tell.
    pub fn device_of(&self, list: usize) -> Option<usize> {
        let mut device = ze::DeviceHandle::default();
        // SAFETY: the symbol has this type, the list is the program's, and the pointer is to a local.
        let status = unsafe {
            let get =
                self.0.symbol::<ze::CommandListGetDeviceHandle>(c"zeCommandListGetDeviceHandle");
            get.ok()?(ze::CommandListHandle(list as _), &mut device)
        };
        (status == ze::SUCCESS).then_some(device.0.addr())
    }

    /// Switches the tracing layer on in a loader that has started without it.
    pub fn enable_tracing(&self) -> bool {
        // SAFETY: the symbol has this type.
        let enable =
            unsafe { self.0.symbol::<extern "C" fn() -> ze::Status>(c"zelEnableTracingLayer") };
        enable.is_ok_and(|enable| enable() == ze::SUCCESS)
    }
}

/// Asks for the count and then for the handles, as Level Zero's queries go.
fn list<H: Clone + Default>(query: impl Fn(*mut u32, *mut H) -> ze::Status) -> Vec<H> {
    let mut count = 0;
    if query(&mut count, ptr::null_mut()) != ze::SUCCESS || count == 0 {
        return Vec::new();
    }
    let mut handles = vec![H::default(); count as usize];
    let answered = query(&mut count, handles.as_mut_ptr()) == ze::SUCCESS;
    handles.truncate(if answered { count as usize } else { 0 });
    handles
}
