//! The view API of Intel PTI (`libpti_view.so`).
//!
//! The records are the prefixes that all versions since 0.12 share. PTI 1.0 added fields at the
//! tail, so step through a buffer with [`ViewGetNextRecord`], never by size. Timestamps are in
//! nanoseconds of the [`GetTimestamp`] clock, and zero where PTI could not tell.

use core::ffi::{CStr, c_char, c_void};

/// The library's names, newest first: `.so.0` is PTI 0.17 and older.
pub const LIBRARY_NAMES: [&CStr; 2] = [c"libpti_view.so.1", c"libpti_view.so.0"];

/// `pti_result`
pub type Status = u32;
/// `pti_view_kind`
pub type ViewKind = u32;
/// `pti_view_memory_type`
pub type MemoryType = u32;
/// `pti_view_memcpy_type`
pub type MemcpyType = u32;

c_constants! { "PTI_", Status:
    SUCCESS = 0,
    STATUS_END_OF_BUFFER = 1,
    ERROR_NOT_IMPLEMENTED = 2,
    ERROR_BAD_ARGUMENT = 3,
    ERROR_NO_CALLBACKS_SET = 4,
    ERROR_BAD_TIMESTAMP = 6,
    ERROR_BAD_API_ID = 7,
    ERROR_DRIVER = 50,
    ERROR_TRACING_NOT_INITIALIZED = 51,
    ERROR_L0_LOCAL_PROFILING_NOT_SUPPORTED = 52,
    ERROR_INTERNAL = 200,
}

c_constants! { "PTI_", ViewKind:
    VIEW_DEVICE_GPU_KERNEL = 1,
    VIEW_DEVICE_CPU_KERNEL = 2,
    VIEW_DRIVER_API = 3,
    VIEW_RUNTIME_API = 6,
    VIEW_DEVICE_GPU_MEM_COPY = 8,
    VIEW_DEVICE_GPU_MEM_FILL = 9,
    VIEW_DEVICE_GPU_MEM_COPY_P2P = 10,
}

// MEMORY is memory that the driver did not allocate.
c_constants! { "PTI_VIEW_", MemoryType:
    MEMORY_TYPE_MEMORY = 0,
    MEMORY_TYPE_HOST = 1,
    MEMORY_TYPE_DEVICE = 2,
    MEMORY_TYPE_SHARED = 3,
}

c_struct! {
    /// `pti_view_record_base`: the start of every record.
    struct RecordBase, size 4 {
        view_kind: ViewKind = 0,
    }

    /// `pti_view_record_kernel`, of kind [`VIEW_DEVICE_GPU_KERNEL`].
    struct RecordKernel, size 168 {
        view_kind: ViewKind = 0,
        queue_handle: *mut c_void = 8,
        context_handle: *mut c_void = 16,
        name: *const c_char = 24,
        source_file_name: *const c_char = 32,
        source_line_number: u64 = 40,
        kernel_id: u64 = 48,
        correlation_id: u32 = 56,
        thread_id: u32 = 60,
        pci_address: [c_char; 16] = 64,
        device_uuid: [u8; 16] = 80,
        append_timestamp: u64 = 96,
        start_timestamp: u64 = 104,
        end_timestamp: u64 = 112,
        submit_timestamp: u64 = 120,
        sycl_task_begin_timestamp: u64 = 128,
        sycl_enqk_begin_timestamp: u64 = 136,
        sycl_node_id: u64 = 144,
        sycl_queue_id: u64 = 152,
        sycl_invocation_id: u32 = 160,
    }

    /// `pti_view_record_memory_copy`, of kind [`VIEW_DEVICE_GPU_MEM_COPY`].
    struct RecordMemoryCopy, size 136 {
        view_kind: ViewKind = 0,
        memcpy_type: MemcpyType = 4,
        mem_src: MemoryType = 8,
        mem_dst: MemoryType = 12,
        queue_handle: *mut c_void = 16,
        context_handle: *mut c_void = 24,
        name: *const c_char = 32,
        pci_address: [c_char; 16] = 40,
        device_uuid: [u8; 16] = 56,
        mem_op_id: u64 = 72,
        correlation_id: u32 = 80,
        thread_id: u32 = 84,
        append_timestamp: u64 = 88,
        start_timestamp: u64 = 96,
        end_timestamp: u64 = 104,
        submit_timestamp: u64 = 112,
        bytes: u64 = 120,
        sycl_queue_id: u64 = 128,
    }

    /// `pti_view_record_memory_copy_p2p`, of kind [`VIEW_DEVICE_GPU_MEM_COPY_P2P`].
    struct RecordMemoryCopyP2p, size 168 {
        view_kind: ViewKind = 0,
        memcpy_type: MemcpyType = 4,
        mem_src: MemoryType = 8,
        mem_dst: MemoryType = 12,
        queue_handle: *mut c_void = 16,
        context_handle: *mut c_void = 24,
        name: *const c_char = 32,
        src_pci_address: [c_char; 16] = 40,
        dst_pci_address: [c_char; 16] = 56,
        src_uuid: [u8; 16] = 72,
        dst_uuid: [u8; 16] = 88,
        mem_op_id: u64 = 104,
        correlation_id: u32 = 112,
        thread_id: u32 = 116,
        append_timestamp: u64 = 120,
        start_timestamp: u64 = 128,
        end_timestamp: u64 = 136,
        submit_timestamp: u64 = 144,
        bytes: u64 = 152,
        sycl_queue_id: u64 = 160,
    }

    /// `pti_view_record_memory_fill`, of kind [`VIEW_DEVICE_GPU_MEM_FILL`].
    struct RecordMemoryFill, size 136 {
        view_kind: ViewKind = 0,
        mem_type: MemoryType = 4,
        queue_handle: *mut c_void = 8,
        context_handle: *mut c_void = 16,
        name: *const c_char = 24,
        pci_address: [c_char; 16] = 32,
        device_uuid: [u8; 16] = 48,
        mem_op_id: u64 = 64,
        correlation_id: u32 = 72,
        thread_id: u32 = 76,
        append_timestamp: u64 = 80,
        start_timestamp: u64 = 88,
        end_timestamp: u64 = 96,
        submit_timestamp: u64 = 104,
        bytes: u64 = 112,
        value_for_set: u64 = 120,
        sycl_queue_id: u64 = 128,
    }

    /// The last fields of each `…_v2` record, which PTI writes from 1.0. They follow the older
    /// record and its device's handle, or the two handles of a peer-to-peer copy.
    struct RecordEngine, size 8 {
        ordinal: u32 = 0,
        index: u32 = 4,
    }

    /// `pti_version`
    struct Version, size 12 {
        major: u32 = 0,
        minor: u32 = 4,
        patch: u32 = 8,
    }
}

/// `pti_fptr_buffer_requested`: lends PTI an empty buffer, aligned to 8 bytes.
pub type BufferRequested = unsafe extern "C" fn(buffer: *mut *mut u8, size: *mut usize);
/// `pti_fptr_buffer_completed`: takes a buffer back, with records in its first `used` bytes.
pub type BufferCompleted = unsafe extern "C" fn(buffer: *mut u8, size: usize, used: usize);
/// `pti_fptr_get_timestamp`: the clock of the records, in nanoseconds.
pub type GetTimestamp = unsafe extern "C" fn() -> u64;

/// `ptiVersion`
pub type GetVersion = unsafe extern "C" fn() -> Version;

c_functions! { "pti", Status:
    ViewSetCallbacks(requested: BufferRequested, completed: BufferCompleted);
    ViewSetTimestampCallback(clock: GetTimestamp);
    ViewEnable(kind: ViewKind);
    ViewDisable(kind: ViewKind);
    /// Start with a null `*record`, and call until the result is not [`SUCCESS`].
    ViewGetNextRecord(buffer: *mut u8, used: usize, record: *mut *mut RecordBase);
    /// Not safe while another thread is in a Level Zero call that yields records.
    FlushAllViews();
}
