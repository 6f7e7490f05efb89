//! The loader's tracing layer (`libze_tracing_layer.so.1`), called directly.
//!
//! The loader's own `zelTracerCreate` fails before `zeInit`. The layer's table works at any time.

use core::ffi::{CStr, c_void};

use crate::ze;

/// The library's name.
pub const LIBRARY_NAME: &CStr = c"libze_tracing_layer.so.1";

/// `zel_tracer_handle_t`
pub type TracerHandle = *mut c_void;

c_constants! { "ZEL_", u32:
    STRUCTURE_TYPE_TRACER_DESC = 1,
    REGISTER_PROLOGUE = 0,
    REGISTER_EPILOGUE = 1,
}

/// The callback of any traced function. `params` points at pointers to its arguments.
pub type Callback = unsafe extern "C" fn(
    params: *mut c_void,
    result: ze::Status,
    user: *mut c_void,
    instance: *mut *mut c_void,
);

c_struct! {
    /// `zel_tracer_desc_t`. `user_data` must not be null.
    struct TracerDesc, size 24 {
        stype: u32 = 0,
        next: *const c_void = 8,
        user_data: *mut c_void = 16,
    }

    /// `zel_tracer_dditable_t`
    struct TracerTable, size 40 {
        create: Option<TracerCreate> = 0,
        destroy: *const c_void = 8,
        set_prologues: *const c_void = 16,
        set_epilogues: *const c_void = 24,
        set_enabled: Option<TracerSetEnabled> = 32,
    }
}

c_functions! { "zel", ze::Status:
    GetTracerApiProcAddrTable(version: u32, table: *mut TracerTable);
    TracerCreate(desc: *const TracerDesc, tracer: *mut TracerHandle);
    TracerSetEnabled(tracer: TracerHandle, enable: u8);
}

/// The type of each `zelTracer…RegisterCallback`.
pub type RegisterCallback =
    unsafe extern "C" fn(tracer: TracerHandle, when: u32, callback: Callback) -> ze::Status;
