//! Raw declarations for the parts of OpenCL, and of its loader's layers, that kernspan uses.
//!
//! Nothing is linked. A test holds the constants and slots equal to Khronos's headers.

#![no_std]
#![allow(missing_docs, reason = "the names are those of the C headers")]

use core::ffi::{CStr, c_char, c_void};

/// Where this crate's source lies, for the build of the injected library.
pub const SOURCE: (&str, &str) = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));

/// The loader's name.
pub const LIBRARY_NAME: &CStr = c"libOpenCL.so.1";

pub type Status = i32;
/// A platform, device, context, queue, memory object, program, kernel or event.
pub type Handle = *mut c_void;

macro_rules! constants {
    ($list:ident: $($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*
        /// Each of these constants, by name.
        pub const $list: &[(&str, i64)] = &[$($((stringify!($name), $name as i64),)*)*];
    };
}

constants! { CONSTANTS:
    Status {
        SUCCESS = 0,
        PROFILING_INFO_NOT_AVAILABLE = -7,
        INVALID_VALUE = -30,
        INVALID_DEVICE = -33,
        INVALID_COMMAND_QUEUE = -36,
        COMPLETE = 0,
    }
    u32 {
        PLATFORM_NAME = 0x0902,
        DEVICE_NAME = 0x102b,
        DEVICE_PLATFORM = 0x1031,
        DEVICE_UUID_KHR = 0x106a,
        QUEUE_CONTEXT = 0x1090,
        QUEUE_DEVICE = 0x1091,
        QUEUE_PROPERTIES = 0x1093,
        QUEUE_PROPERTIES_ARRAY = 0x1098,
        IMAGE_ELEMENT_SIZE = 0x1111,
        KERNEL_FUNCTION_NAME = 0x1190,
        EVENT_COMMAND_QUEUE = 0x11d0,
        EVENT_REFERENCE_COUNT = 0x11d2,
        EVENT_COMMAND_EXECUTION_STATUS = 0x11d3,
        PROFILING_COMMAND_QUEUED = 0x1280,
        PROFILING_COMMAND_START = 0x1282,
        PROFILING_COMMAND_END = 0x1283,
        MEM_TYPE_DEVICE_INTEL = 0x4198,
        MEM_TYPE_SHARED_INTEL = 0x4199,
        MEM_ALLOC_TYPE_INTEL = 0x419a,
        LAYER_API_VERSION = 0x4240,
        LAYER_NAME = 0x4241,
        LAYER_API_VERSION_100 = 100,
    }
    u64 {
        DEVICE_TYPE_ALL = 0xffff_ffff,
        QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1,
        QUEUE_PROFILING_ENABLE = 2,
        QUEUE_ON_DEVICE = 4,
    }
}

/// The positions of functions in `cl_icd_dispatch`.
#[allow(non_upper_case_globals, reason = "each is named after its function")]
pub mod slot {
    constants! { SLOTS: usize {
        clGetDeviceIDs = 2,
        clGetDeviceInfo = 3,
        clCreateCommandQueue = 9,
        clReleaseCommandQueue = 11,
        clGetCommandQueueInfo = 12,
        clCreateBuffer = 14,
        clGetImageInfo = 21,
        clBuildProgram = 30,
        clGetKernelInfo = 39,
        clWaitForEvents = 41,
        clGetEventInfo = 42,
        clRetainEvent = 43,
        clReleaseEvent = 44,
        clGetEventProfilingInfo = 45,
        clFlush = 46,
        clFinish = 47,
        clEnqueueReadBuffer = 48,
        clEnqueueWriteBuffer = 49,
        clEnqueueCopyBuffer = 50,
        clEnqueueReadImage = 51,
        clEnqueueWriteImage = 52,
        clEnqueueCopyImage = 53,
        clEnqueueCopyImageToBuffer = 54,
        clEnqueueCopyBufferToImage = 55,
        clEnqueueMapBuffer = 56,
        clEnqueueMapImage = 57,
        clEnqueueUnmapMemObject = 58,
        clEnqueueNDRangeKernel = 59,
        clEnqueueTask = 60,
        clGetExtensionFunctionAddress = 65,
        clEnqueueReadBufferRect = 86,
        clEnqueueWriteBufferRect = 87,
        clEnqueueCopyBufferRect = 88,
        clCompileProgram = 98,
        clLinkProgram = 99,
        clEnqueueFillBuffer = 102,
        clEnqueueFillImage = 103,
        clEnqueueMigrateMemObjects = 104,
        clGetExtensionFunctionAddressForPlatform = 107,
        clCreateCommandQueueWithProperties = 123,
        clEnqueueSVMMemcpy = 129,
        clEnqueueSVMMemFill = 130,
        clEnqueueSVMMap = 131,
        clEnqueueSVMUnmap = 132,
    }}

    /// How many there are in OpenCL 3.0.
    pub const COUNT: usize = 149;
}

/// Each `clGet…Info` of one object.
pub type GetInfo = unsafe extern "C" fn(
    object: Handle,
    key: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> Status;
/// Each `clRetain…` and `clRelease…`.
pub type ChangeCount = unsafe extern "C" fn(object: Handle) -> Status;
pub type GetPlatformIds = unsafe extern "C" fn(u32, *mut Handle, *mut u32) -> Status;
pub type GetDeviceIds = unsafe extern "C" fn(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
pub type GetExtensionFunction = unsafe extern "C" fn(Handle, *const c_char) -> *mut c_void;
/// `clGetMemAllocInfoINTEL`
pub type GetMemAllocInfo =
    unsafe extern "C" fn(Handle, *const c_void, u32, usize, *mut c_void, *mut usize) -> Status;
