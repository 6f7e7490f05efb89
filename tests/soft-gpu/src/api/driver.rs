//! Initialisation and `zeDriver*`.

use std::env::{self, VarError};
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, LazyLock, OnceLock};

use level_zero_sys::ze;

use super::device::Device;
use crate::ffi::{Count, Handle, In, Out, Properties, Result, c_text, entry_points};
use crate::{DEVICES_VARIABLE, LOG_VARIABLE, log};

const MAX_DEVICES: u32 = 64;
const API_VERSION: u32 = ze::make_version(1, 13);

static DRIVER: OnceLock<Option<Arc<Driver>>> = OnceLock::new();

pub static IS_NPU: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: zeros are a valid `Dl_info`, and the address is in this library, which has a name.
    let path = unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        libc::dladdr((&raw const DRIVER).cast(), &mut library);
        CStr::from_ptr(library.dli_fname).to_string_lossy()
    };
    path.rsplit('/').next().is_some_and(|file| file.contains("npu"))
});

pub struct Driver {
    pub devices: Vec<Arc<Device>>,
}

impl Driver {
    fn from_environment() -> std::result::Result<Self, String> {
        let count = match env::var(DEVICES_VARIABLE) {
            Err(VarError::NotPresent) => Some(1),
            text => text.ok().and_then(|text| text.parse().ok()),
        };
        let count = count
            .filter(|count| (1..=MAX_DEVICES).contains(count))
            .ok_or_else(|| format!("{DEVICES_VARIABLE} must be from 1 to {MAX_DEVICES}"))?;
        log::open().map_err(|error| format!("cannot open {LOG_VARIABLE}: {error}"))?;
        let mask = env::var("ZE_AFFINITY_MASK").unwrap_or_default();
        let is_shown = |index: &u32| {
            mask.is_empty() || mask.split(',').any(|shown| shown.parse() == Ok(*index))
        };
        let devices = (0..count).filter(is_shown).map(|index| Arc::new(Device { index })).collect();
        Ok(Self { devices })
    }

    fn initialize() -> Result<&'static Arc<Self>> {
        DRIVER.get_or_init(|| {
            Self::from_environment()
                .inspect_err(|reason| eprintln!("soft-gpu: {reason}"))
                .ok()
                .map(Arc::new)
        });
        Self::current()
    }

    pub fn current() -> Result<&'static Arc<Self>> {
        DRIVER.get().and_then(Option::as_ref).ok_or(ze::ERROR_UNINITIALIZED)
    }
}

entry_points! {
    fn init(flags: u32) {
        let own = if *IS_NPU { ze::INIT_FLAG_VPU_ONLY } else { ze::INIT_FLAG_GPU_ONLY };
        if flags != 0 && flags & own == 0 {
            return Err(ze::ERROR_UNINITIALIZED);
        }
        Driver::initialize().map(drop)
    }

    fn init_drivers(count: Count, drivers: Out<Handle<Driver>>, desc: In<ze::InitDriverTypeDesc>) {
        let own = if *IS_NPU { ze::INIT_DRIVER_TYPE_FLAG_NPU } else { ze::INIT_DRIVER_TYPE_FLAG_GPU };
        if desc.read()?.flags & own == 0 {
            return count.list_nothing();
        }
        let driver = Handle::of(Driver::initialize()?);
        // SAFETY: `count` belongs to `drivers`.
        unsafe { count.list(&drivers, &[driver]) }
    }

    fn get(count: Count, drivers: Out<Handle<Driver>>) {
        let driver = Handle::of(Driver::current()?);
        // SAFETY: `count` belongs to `drivers`.
        unsafe { count.list(&drivers, &[driver]) }
    }

    fn get_api_version(_driver: Handle<Driver>, version: Out<u32>) {
        version.write(API_VERSION)
    }

    fn get_properties(_driver: Handle<Driver>, properties: Properties<ze::DriverProperties>) {
        properties.describe(|header| ze::DriverProperties {
            header,
            uuid: *b"kernspan-softgpu",
            // Major, minor and build, as Intel's driver packs them: runtimes look for 1.6 or later.
            driver_version: (1 << 24) | (6 << 16) | 35_000,
        })
    }

    fn get_extension_properties(
        _driver: Handle<Driver>,
        count: Count,
        extensions: Out<ze::DriverExtensionProperties>,
    ) {
        let supported = ["ZE_extension_pci_properties", "ZE_experimental_event_pool_counter_based"]
            .map(|name| ze::DriverExtensionProperties {
                name: c_text(name),
                version: ze::make_version(1, 0),
            });
        // SAFETY: `count` belongs to `extensions`.
        unsafe { count.list(&extensions, &supported) }
    }

    fn get_extension_function_address(
        _driver: Handle<Driver>,
        _name: In<c_char>,
        address: Out<*mut c_void>,
    ) {
        // The supported extensions have no functions outside the tables.
        address.write(std::ptr::null_mut())?;
        Err(ze::ERROR_INVALID_ARGUMENT)
    }
}
