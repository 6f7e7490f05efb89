//! CUPTI's activity API.
//!
//! Records grow at the tail from version to version. These are the prefixes that 12.0 to 13.5
//! share, so step through a buffer with [`ActivityGetNextRecord`], never by size.

use core::ffi::{c_char, c_void};

/// `CUptiResult`
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const ERROR_INSUFFICIENT_PRIVILEGES: Status = 35;
pub const ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: Status = 39;

pub const ACTIVITY_KIND_MEMCPY: u32 = 1;
pub const ACTIVITY_KIND_MEMSET: u32 = 2;
pub const ACTIVITY_KIND_DRIVER: u32 = 4;
pub const ACTIVITY_KIND_RUNTIME: u32 = 5;
pub const ACTIVITY_KIND_CONCURRENT_KERNEL: u32 = 10;
pub const ACTIVITY_KIND_OVERHEAD: u32 = 17;
pub const ACTIVITY_KIND_MEMCPY2: u32 = 22;
pub const ACTIVITY_KIND_CUDA_EVENT: u32 = 36;
pub const ACTIVITY_KIND_SYNCHRONIZATION: u32 = 38;
pub const ACTIVITY_KIND_GRAPH_TRACE: u32 = 51;

pub const ACTIVITY_MEMCPY_KIND_HTOD: u8 = 1;
pub const ACTIVITY_MEMCPY_KIND_DTOH: u8 = 2;
pub const ACTIVITY_MEMCPY_KIND_HTOA: u8 = 3;
pub const ACTIVITY_MEMCPY_KIND_ATOH: u8 = 4;
pub const ACTIVITY_MEMCPY_KIND_ATOA: u8 = 5;
pub const ACTIVITY_MEMCPY_KIND_DTOD: u8 = 8;
pub const ACTIVITY_MEMCPY_KIND_HTOH: u8 = 9;
pub const ACTIVITY_MEMCPY_KIND_PTOP: u8 = 10;

pub const ACTIVITY_OVERHEAD_DRIVER_COMPILER: u32 = 1;
/// Newer than 12.0, as is the next.
pub const ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING: u32 = 4 << 16;
pub const ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING: u32 = 5 << 16;
pub const ACTIVITY_OBJECT_THREAD: u32 = 2;

pub const ACTIVITY_FLAG_FLUSH_FORCED: u32 = 1;
pub const ACTIVITY_THREAD_ID_TYPE_DEFAULT: u32 = 0;
pub const ACTIVITY_THREAD_ID_TYPE_SYSTEM: u32 = 1;
pub const CB_DOMAIN_DRIVER_API: u32 = 1;
pub const CB_DOMAIN_RUNTIME_API: u32 = 2;

pub const API_ENTER: u32 = 0;

/// The start of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    pub callback_site: u32,
}

/// `CUpti_ActivityOverhead` and later.
#[repr(C)]
pub struct Overhead {
    pub kind: u32,
    pub overhead_kind: u32,
    pub object_kind: u32,
    /// For a thread: its process, and its id.
    pub object_id: [u32; 3],
    pub start: u64,
    pub end: u64,
}

/// `CUpti_ActivityKernel9` and later.
#[repr(C)]
pub struct Kernel {
    pub kind: u32,
    _caches: [u8; 2],
    pub registers_per_thread: u16,
    _partitioned_caches: [u32; 2],
    pub start: u64,
    pub end: u64,
    _completed: u64,
    pub device_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub static_shared_memory: u32,
    pub dynamic_shared_memory: u32,
    _local_memory: [u32; 2],
    pub correlation_id: u32,
    _grid_id: i64,
    pub name: *const c_char,
    _launch_details: [u64; 5],
    _shared_memory_limit: u32,
    pub graph_id: u32,
    _access_policy_window: u64,
    pub channel_id: u32,
}

/// `CUpti_ActivityMemcpy5` and later.
#[repr(C)]
pub struct Memcpy {
    pub kind: u32,
    pub copy_kind: u8,
    _memory_kinds_and_flags: [u8; 3],
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
    pub correlation_id: u32,
    _runtime_and_graph_node: [u64; 3],
    pub graph_id: u32,
    pub channel_id: u32,
}

/// `CUpti_ActivityMemcpyPtoP4` and later.
#[repr(C)]
pub struct MemcpyPeer {
    pub kind: u32,
    _memory_kinds_and_flags: [u8; 4],
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
    _source_and_destination: [u32; 4],
    pub correlation_id: u32,
    _graph_node: [u64; 2],
    pub graph_id: u32,
    pub channel_id: u32,
}

/// `CUpti_ActivityMemset4` and later.
#[repr(C)]
pub struct Memset {
    pub kind: u32,
    _value: u32,
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
    pub correlation_id: u32,
    _flags_and_graph_node: [u64; 3],
    pub graph_id: u32,
    pub channel_id: u32,
}

/// `CUpti_ActivityGraphTrace` and later.
#[repr(C)]
pub struct GraphTrace {
    pub kind: u32,
    pub correlation_id: u32,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    pub graph_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
}

/// `CUpti_ActivityCudaEvent` and later: an event was recorded in a stream.
#[repr(C)]
pub struct CudaEvent {
    pub kind: u32,
    pub correlation_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
    pub event_id: u32,
}

/// The id of a stream or an event that a [`Synchronization`] does not have.
pub const SYNCHRONIZATION_INVALID_VALUE: u32 = u32::MAX;

/// `CUpti_ActivitySynchronization` and later: the host or a stream waited.
#[repr(C)]
pub struct Synchronization {
    pub kind: u32,
    _type_and_times: [u32; 5],
    pub correlation_id: u32,
    pub context_id: u32,
    pub stream_id: u32,
    pub cuda_event_id: u32,
}

/// `CUpti_ActivityAPI`
#[repr(C)]
pub struct Api {
    pub kind: u32,
    pub cbid: u32,
    pub start: u64,
    pub end: u64,
    _process_id: u32,
    pub thread_id: u32,
    pub correlation_id: u32,
    pub return_value: u32,
}

pub type BufferRequested =
    unsafe extern "C" fn(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    size: usize,
    used: usize,
);
pub type Callback =
    unsafe extern "C" fn(user: *mut c_void, domain: u32, cbid: u32, data: *const c_void);

pub type ActivityRegisterCallbacks =
    unsafe extern "C" fn(BufferRequested, BufferCompleted) -> Status;
pub type ActivityRegisterTimestampCallback = unsafe extern "C" fn(extern "C" fn() -> u64) -> Status;
/// Also `cuptiActivityDisable`.
pub type ActivityEnable = unsafe extern "C" fn(kind: u32) -> Status;
/// `cuptiActivityEnableDriverApi` and `cuptiActivityEnableRuntimeApi`, which early 12.x lacks.
pub type ActivityEnableApi = unsafe extern "C" fn(cbid: u32, enable: u8) -> Status;
/// `cuptiActivityEnableCudaEventDeviceTimestamps`, which 12.x may lack.
pub type ActivityEnableEventTimes = unsafe extern "C" fn(enable: u8) -> Status;
pub type ActivityFlushAll = unsafe extern "C" fn(flags: u32) -> Status;
/// Start with a null `*record`, and call until the result is not [`SUCCESS`].
pub type ActivityGetNextRecord =
    unsafe extern "C" fn(buffer: *mut u8, used: usize, record: *mut *const u32) -> Status;
pub type ActivityGetNumDroppedRecords =
    unsafe extern "C" fn(context: *mut c_void, stream: u32, dropped: *mut usize) -> Status;
pub type EnableDomain =
    unsafe extern "C" fn(enable: u32, subscriber: *mut c_void, domain: u32) -> Status;
pub type Finalize = unsafe extern "C" fn() -> Status;
pub type GetCallbackName =
    unsafe extern "C" fn(domain: u32, cbid: u32, name: *mut *const c_char) -> Status;
pub type GetResultString = unsafe extern "C" fn(status: Status, text: *mut *const c_char) -> Status;
pub type GetVersion = unsafe extern "C" fn(version: *mut u32) -> Status;
pub type SetThreadIdType = unsafe extern "C" fn(kind: u32) -> Status;
pub type Subscribe = unsafe extern "C" fn(
    subscriber: *mut *mut c_void,
    callback: Callback,
    user: *mut c_void,
) -> Status;
pub type Unsubscribe = unsafe extern "C" fn(subscriber: *mut c_void) -> Status;
