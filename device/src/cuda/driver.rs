//! Calls of the CUDA driver, if the program has loaded it. None of them initialises it.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use kernspan_probe::Name;
use kernspan_probe::dynamic::Library;

pub(super) const SUCCESS: u32 = 0;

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

/// For a thread of ours, whose calls would otherwise spoil a graph that another thread is capturing.
pub(super) fn relax_capture_mode() {
    const RELAXED: c_int = 2;
    // SAFETY: the function has this type, and the pointer is to a live temporary.
    unsafe {
        function::<unsafe extern "C" fn(*mut c_int) -> u32>(c"cuThreadExchangeStreamCaptureMode")
            .map(|exchange| exchange(&mut { RELAXED }))
    };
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
    let uuid = format!("GPU-{}", crate::common::uuid_text(uuid));
    Some([name.to_bytes(), uuid.as_bytes()].map(|text| Name::intern(text).id))
}

type Context = *mut c_void;

/// Runs `visit` with each context current that the program is known to use: this thread's, and every
/// device's primary one that is active. None is created.
fn in_each_context(visit: impl Fn()) -> Option<()> {
    let devices = integer(c"cuDeviceGetCount")?;
    // SAFETY: the functions have these types, and the pointers are to live locals.
    unsafe {
        let current = function::<unsafe extern "C" fn(*mut Context) -> u32>(c"cuCtxGetCurrent")?;
        let mut own = std::ptr::null_mut();
        if current(&mut own) == SUCCESS && !own.is_null() {
            visit();
        }
        let state = function::<unsafe extern "C" fn(c_int, *mut u32, *mut c_int) -> u32>(
            c"cuDevicePrimaryCtxGetState",
        )?;
        let retain = function::<unsafe extern "C" fn(*mut Context, c_int) -> u32>(
            c"cuDevicePrimaryCtxRetain",
        )?;
        let release =
            function::<unsafe extern "C" fn(c_int) -> u32>(c"cuDevicePrimaryCtxRelease_v2")?;
        let push = function::<unsafe extern "C" fn(Context) -> u32>(c"cuCtxPushCurrent_v2")?;
        let pop = function::<unsafe extern "C" fn(*mut Context) -> u32>(c"cuCtxPopCurrent_v2")?;
        for device in 0..devices {
            let (mut is_active, mut context) = (0, std::ptr::null_mut());
            if state(device, &mut 0, &mut is_active) != SUCCESS
                || is_active == 0
                || retain(&mut context, device) != SUCCESS
            {
                continue;
            }
            if context != own && push(context) == SUCCESS {
                visit();
                pop(&mut context);
            }
            release(device);
        }
    }
    Some(())
}

/// Calls a function that has no arguments. Its failure is the program's to find, at its next call.
fn call(name: &CStr) {
    // SAFETY: the callers below name functions of this type.
    unsafe { function::<unsafe extern "C" fn() -> u32>(name).map(|function| function()) };
}

pub(super) fn synchronize() {
    in_each_context(|| call(c"cuCtxSynchronize"));
}

/// Starts or stops a profiler such as Nsight, through the CUDA profiler API.
pub fn set_profiling(is_on: bool) {
    in_each_context(|| call(if is_on { c"cuProfilerStart" } else { c"cuProfilerStop" }));
}
