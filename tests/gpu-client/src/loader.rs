//! Intel's loader, opened once and never closed.

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use level_zero_sys::ze;

use crate::{Error, Result};

macro_rules! functions {
    ($($name:ident)*) => {
        #[allow(non_snake_case, reason = "each field is named after its C function")]
        pub struct Loader {
            $(pub $name: ze::$name,)*
        }

        impl Loader {
            fn open() -> Result<Self> {
                // SAFETY: the name is a C string, and the loader is fit to load at any time.
                let library = unsafe { libc::dlopen(ze::LIBRARY_NAME.as_ptr(), libc::RTLD_NOW) };
                if library.is_null() {
                    return Err(last_error());
                }
                Ok(Self {$($name: {
                    let name = CString::new(concat!("ze", stringify!($name))).expect("no NUL");
                    // SAFETY: the library is open, and the name is a C string.
                    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
                    if address.is_null() {
                        return Err(last_error());
                    }
                    // SAFETY: the function of this name has this type.
                    unsafe { std::mem::transmute::<*mut c_void, ze::$name>(address) }
                },)*})
            }
        }
    };
}

functions! {
    Init DriverGet DeviceGet ContextCreate ContextDestroy CommandQueueCreate CommandQueueDestroy
    CommandQueueExecuteCommandLists CommandQueueSynchronize CommandListCreate
    CommandListCreateImmediate CommandListDestroy CommandListClose CommandListHostSynchronize
    CommandListAppendMemoryCopy CommandListAppendMemoryFill CommandListAppendLaunchKernel
    MemAllocDevice MemAllocHost MemFree ModuleCreate ModuleDestroy KernelCreate KernelDestroy
    KernelSetGroupSize KernelSetArgumentValue
}

pub fn loader() -> Result<&'static Loader> {
    static LOADER: OnceLock<Result<Loader>> = OnceLock::new();
    LOADER.get_or_init(Loader::open).as_ref().map_err(Error::clone)
}

fn last_error() -> Error {
    // SAFETY: `dlerror` has no preconditions.
    let message = unsafe { libc::dlerror() };
    if message.is_null() {
        return Error::Load("unknown reason".into());
    }
    // SAFETY: the message is a C string, valid until this thread's next `dl` call.
    Error::Load(unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned())
}

/// Calls a Level Zero function, and names it if it fails. Needs an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::loader::loader().and_then(|loader| match (loader.$name)($($argument),*) {
            level_zero_sys::ze::SUCCESS => Ok(()),
            status => Err($crate::Error::Call {
                function: concat!("ze", stringify!($name)),
                status,
            }),
        })
    };
}
pub(crate) use call;
