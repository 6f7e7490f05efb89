//! Questions to the CUDA driver, if the program has loaded it. None of them initialises it.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use kernspan_probe::Name;
use kernspan_probe::dynamic::Library;

const SUCCESS: u32 = 0;

/// # Safety
///
/// `T` must be the function's type.
unsafe fn function<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise is the same.
    unsafe { Library::if_loaded(c"libcuda.so.1")?.symbol(name).ok() }
}

/// Calls a function that stores one integer.
fn integer(name: &CStr) -> Option<c_int> {
    let mut value = 0;
    // SAFETY: the callers below name functions of this type, and the pointer is to a live local.
    let status = unsafe { function::<unsafe extern "C" fn(*mut c_int) -> u32>(name)?(&mut value) };
    (status == SUCCESS).then_some(value)
}

pub(super) fn is_initialised() -> bool {
    integer(c"cuDeviceGetCount").is_some()
}

/// The newest major version of CUDA that the driver runs.
pub(super) fn major_version() -> Option<u32> {
    integer(c"cuDriverGetVersion").map(|version| version as u32 / 1000)
}

static DEVICES: OnceLock<Vec<[u32; 2]>> = OnceLock::new();

/// The ids of a device's name and UUID, or zeros before [`describe_devices`] has succeeded.
pub(super) fn device_names(device: u32) -> [u32; 2] {
    DEVICES.get().and_then(|devices| devices.get(device as usize)).copied().unwrap_or_default()
}

/// Not for CUPTI's callbacks, which must not call the driver.
pub(super) fn describe_devices() {
    if let Some(count) = DEVICES.get().is_none().then(|| integer(c"cuDeviceGetCount")).flatten() {
        DEVICES.get_or_init(|| {
            (0..count).map(|device| describe(device).unwrap_or_default()).collect()
        });
    }
}

fn describe(device: c_int) -> Option<[u32; 2]> {
    let (mut name, mut uuid) = ([0u8; 256], [0u8; 16]);
    // SAFETY: the functions have these types, and the buffers the sizes that they write at most.
    let statuses = unsafe {
        let get_name =
            function::<unsafe extern "C" fn(*mut c_void, c_int, c_int) -> u32>(c"cuDeviceGetName")?;
        let get_uuid =
            function::<unsafe extern "C" fn(*mut c_void, c_int) -> u32>(c"cuDeviceGetUuid_v2")?;
        [
            get_name(name.as_mut_ptr().cast(), 255, device),
            get_uuid(uuid.as_mut_ptr().cast(), device),
        ]
    };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| statuses == [SUCCESS; 2])?;
    // As nvidia-smi and CUDA_VISIBLE_DEVICES spell it.
    let uuid = format!("GPU-{}", crate::uuid_text(uuid));
    Some([name.to_bytes(), uuid.as_bytes()].map(|text| Name::intern(text).id))
}
